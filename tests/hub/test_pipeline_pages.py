"""The pages of pipelines, builds and stores, in a real browser."""

import asyncio
import ssl
import threading

import pytest

from pchwatch.model.evidence import Difference
from pchwatch.model.stores import StoreUse
from pchwatch.protocol.builds import StoreReport, WrongFile
from tests.hub.browser import assert_well_made, press, sign_in, text_of, texts_of, type_in, visit
from tests.hub.samples import EDIT, STAMP, build, report_of, send, stale, state
from tests.support.hub import self_signed


@pytest.mark.parametrize("role", ["viewer", "operator", "admin"])
def test_from_the_ranking_to_the_commit_and_its_fix(hub, browser, role):
    agent = hub.agent("pool")
    warm = [build(hours_ago=hours, seconds_saved=3600.0) for hours in (24 * 20, 30, 20)]
    low = [build(10, hours_ago=3 - n, commit=f"bad{n}", seconds=150.0) for n in range(3)]
    others = [build(50, EDIT, builder=name) for name in ("b10", "b9")]
    send(agent, *warm, *low, *others)
    visit(browser, hub, hub.token("me", role))
    press(browser, "header [href='/pipelines']")
    assert texts_of(browser, "#pipelines .title") == [
        f"org/app · {name}" for name in ("linux", "b9", "b10")
    ]
    assert texts_of(browser, "#week b") == ["47%", "2 h", "10 min"]
    assert "10 min lost avoidably and 2 h saved in 5 builds" in text_of(browser, "#pipelines li")
    assert texts_of(browser, ".span") == ["The last 3 weeks, by day"] * 2
    assert_well_made(browser)
    type_in(browser, "[name=state]", "fallen")
    press(browser, ".filters button")
    assert text_of(browser, "h1") == "1 of 3 pipelines"

    press(browser, "#pipelines .title")
    assert "fell from 100% to 10% at commit bad0 on main" in text_of(browser, "#fall")
    assert STAMP.detail in text_of(browser, "#fall") and STAMP.fix in text_of(browser, "#fall pre")
    assert texts_of(browser, "#builds .row")[2] == "bad0\nit fell here"
    assert len(texts_of(browser, "rect.marked")) == 1
    assert_well_made(browser)
    press(browser, "#fall a")
    assert "bad0" in text_of(browser, "#about") and "2 min 30 s" in text_of(browser, "#about")
    assert "fell with this build" in text_of(browser, "#fall")
    assert text_of(browser, "#causes").splitlines() == [
        *("-DSTAMP=2 was 1.", "flags-changed · 90 compiles · 3 min 20 s avoidable", STAMP.fix)
    ]
    assert_well_made(browser)


def test_a_builds_page_says_what_was_healed_and_its_text_stays_text(hub, browser):
    markup = "\"'><img src=x onerror=alert(1)>&a=" + "long" * 30
    hiding = Difference(markup, "shadowed", "/stock/a.h", None)
    names = dict.fromkeys(("project", "builder", "branch", "commit"), markup)
    healed = build(
        *(10, STAMP._replace(detail=markup, fix=markup)),
        **names,
        url='https://ci.example.org/"><img>',
        artefacts=100,
        verified=98,
        unverified=2,
        verified_by={"receipt": 8, "compile": 90},
        wrong=(WrongFile(markup, reason="a new header hides one", mismatches=(hiding,)),),
        wrong_count=30,
        stores=(StoreReport(markup, health=markup, fix=markup),),
    )
    agent = hub.agent("pool")
    store = StoreUse(markup, operations={"read hit": 1})
    number, failed = send(agent, report_of(healed, store), healed._replace(id="other", status=2))
    visit(browser, hub, hub.admin, f"/builds/{number}")
    assert texts_of(browser, "#state .badge") == ["passed", "healed", "2 unverified"]
    assert "98 of 100 files: 8 by receipts, 90 compiled by" in text_of(browser, "#verified")
    assert f"{markup}: now hides /stock/a.h\nAnd 29 more files." in text_of(browser, "#wrong")
    assert_well_made(browser)
    for link in ("h1 a", "header [href='/pipelines']", "header [href='/stores']", "#stores li a"):
        press(browser, link)
        assert markup in text_of(browser, "main") and "Cannot" not in text_of(browser, "h1")
        assert_well_made(browser)
    browser.get(f"{hub.url}/builds/{failed}")
    assert "healed" not in text_of(browser, "main")


def test_each_store_shows_its_users_and_recent_figures(hub, browser):
    well = StoreUse("redis://a", 3, 1, {"read hit": 3, "read miss": 1}, {"read": 0.008})
    down = StoreUse("redis://b", 0, 0, {"read error": 5}, {"read": 5.0}, {"down": 5})
    agent = hub.agent("pool")
    visit(browser, hub, hub.token("v", "viewer"), "/stores")
    assert "has reported a remote store yet" in text_of(browser, "main")
    send(
        agent,
        report_of(build(hours_ago=30), down._replace(store="redis://a")),
        report_of(build(hours_ago=30), down._replace(store="redis://c")),
        report_of(build(), well, down),
        report_of(build(builder="arm"), well._replace(store="redis://b")),
    )
    browser.refresh()
    assert texts_of(browser, "#stores h3") == [
        "redis://b\ndown",
        "redis://a\nok",
        "redis://c\nidle",
    ]
    first, second, _ = texts_of(browser, "#stores section")
    assert "1 of its 2 users met trouble" in first and "# start redis://b" in first
    assert second.count("75% hits · 2.0 ms latency · 0 errors in 4 operations") == 2
    assert_well_made(browser)
    press(browser, "#stores li a")
    assert text_of(browser, "h1") == "org/app · linux"


@pytest.fixture
def proxy(hub, tmp_path):
    """It ends TLS, and says so in the header that proxies use. Each request has its connection."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*self_signed(tmp_path, "rsa:2048"))

    async def copy(source, target):
        while data := await source.read(1 << 16):
            target.write(data)
        target.close()

    async def serve(reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).replace(b"keep-alive", b"close")
        answers, requests = await asyncio.open_connection("127.0.0.1", hub.port)
        requests.write(head[:-2] + b"X-Forwarded-Proto: https\r\n\r\n")
        await asyncio.gather(copy(reader, requests), copy(answers, writer))

    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)  # a browser opens connections that it never uses
    server = loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", 0, ssl=context))
    (thread := threading.Thread(target=loop.run_forever)).start()
    yield f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    loop.call_soon_threadsafe(server.close)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()


def test_signing_in_and_acting_behind_a_proxy_that_ends_tls(hub, browser, proxy):
    agent = hub.agent("w1", accepts_invalidate=True)
    agent.report(state(stale()))
    (number,) = send(agent, build())
    browser.get(f"{proxy}/builds/{number}")
    sign_in(browser, hub.admin)
    assert browser.current_url == f"{proxy}/builds/{number}" and texts_of(browser, "#verified")
    assert browser.get_cookie("pchwatch_session")["secure"]
    browser.get(f"{proxy}/incidents/{hub.first_id}")
    assert f"--hub {proxy} " in text_of(browser, "#fix")
    press(browser, "#repair button")
    assert browser.current_url.startswith(f"{proxy}/repairs/") and len(agent.orders()) == 1
