"""The layout of the Redis data. A change that old data cannot follow needs a new prefix."""

PREFIX = "pchwatch:v1:"

TOKENS = PREFIX + "tokens"  # hash: digest of the secret -> Token
TOKENS_RESTORED = PREFIX + "tokens-restored"  # string: when the backup was merged in
WAITING = PREFIX + "waiting"  # sorted set: workers to be judged, by when a task was last sent
URGENT = PREFIX + "urgent"  # set: those of them that have sent bad news, to be judged first
HEARD = PREFIX + "heard"  # sorted set: agents, by when their picture was last complete
SILENT = PREFIX + "silent"  # set: agents whose silence has been noticed
CLASHES = PREFIX + "clashes"  # sorted set: workers, by when two agents last took turns
UPKEEP = PREFIX + "upkeep"  # sorted set: workers, by when to expire their old data next
SUMMARIES = PREFIX + "summaries"  # hash: worker -> Summary
OUTCOMES = PREFIX + "outcomes"  # hash: outcome -> count of reports
LAST_TASK = PREFIX + "last-task"  # string: when the periodic task last ran
LAST_INCIDENT = PREFIX + "last-incident"  # string: the highest id
INDEX = PREFIX + "index"  # sorted set: every incident's id
INDEXED = PREFIX + "indexed"  # string: the index also holds those that earlier releases stored
ACKNOWLEDGED = PREFIX + "acknowledged"  # hash: an incident's id -> Acknowledgement
DEADLINES = PREFIX + "deadlines"  # sorted set: unfinished commands, by when to give up
AUDIT = PREFIX + "audit"  # stream of AuditEntry
BUILDBOT = PREFIX + "buildbot"  # hash: the Cursor, and when the last poll ended
LISTENING = PREFIX + "listening"  # hash: when the API last took reports, and its last outage
PIPELINES = PREFIX + "pipelines"  # hash: a pipeline's key -> Pipeline
HISTORIES = PREFIX + "histories"  # hash: a pipeline's key -> History
FLEET_HISTORY = PREFIX + "fleet-history"  # string: FleetHistory
STORES = PREFIX + "stores"  # hash: a store's key -> Store
TREND_QUEUE = PREFIX + "trend-queue"  # list of TrendItem
TREND_TURN = PREFIX + "trend-turn"  # string: how often that queue has been taken from
CELERY = PREFIX + "celery:"  # Celery's own keys
ORDERS_CHANNEL = PREFIX + "orders"  # pub/sub: the name of a worker with a new command

# Each of these is followed by a name or an id.
LINK = PREFIX + "link:"  # hash: the agents heard, their streams, and the bytes in its inbox
INBOX = PREFIX + "inbox:"  # list of InboxItem
WORKER = PREFIX + "worker:"  # string: WorkerRecord
INCIDENT = PREFIX + "incident:"  # string: IncidentRecord
DETAILS = PREFIX + "details:"  # string: a worker's Details
BUILD = PREFIX + "build:"  # string: PipelineBuild
BUILDS_OF = PREFIX + "builds-of:"  # sorted set: a pipeline's builds, by their start
NOTES = PREFIX + "notes:"  # list: an incident's earlier Acknowledgements
ASKED = PREFIX + "asked:"  # string: the last plan that came of a request
PLAN = PREFIX + "plan:"  # hash: the Plan as asked, its commands, and whom it still has to tell
COMMAND = PREFIX + "command:"  # hash: the Command as asked, its delivery, and its end
UNFINISHED = PREFIX + "unfinished:"  # set: a worker's commands that have no result
PCH = PREFIX + "pch:"  # hash: inputs -> "standing first-seen worker"
SIGHTED = PREFIX + "sighted:"  # sorted set: the pairs that a worker saw, by when
HOLDERS = PREFIX + "holders:"  # set: workers that have this PCH now
SESSION = PREFIX + "session:"  # string: the digest of the token that signed in
RATE = PREFIX + "rate:"  # string: requests in this minute
LEASE = PREFIX + "lease:"  # string: a periodic task has been sent, or is running
