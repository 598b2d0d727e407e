from tests.deploy.servers import inbox  # noqa: F401
from tests.support.hub import hub  # noqa: F401
