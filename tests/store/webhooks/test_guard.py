"""Names are resolved by a fake, and every connection that is made goes to the test's receiver."""

from ipaddress import ip_address

import httpcore
import pytest

from lowtide.contract.errors import BadInput
from lowtide.store.errors import BadSetting
from lowtide.store.settings import load_settings
from lowtide.store.webhooks.guard import Guard, NotPublic
from lowtide.store.webhooks.sending import Sender, Unanswered
from tests.store.webhooks.receiver import receiver

PUBLIC = "93.184.216.34"
NOT_PUBLIC = [
    *["127.0.0.1", "10.1.2.3", "172.16.0.1", "192.168.0.1", "169.254.1.1", "100.64.0.1"],
    *["0.0.0.0", "224.0.0.1", "255.255.255.255", "::", "::1", "fe80::1", "fd00::1", "fec0::1"],
    *["ff0e::1", "::ffff:10.1.2.3", "::ffff:100.64.0.1", "::10.1.2.3", "64:ff9b::10.1.2.3"],
    "2002:a01:203::",
]


class Switchboard(httpcore.AsyncNetworkBackend):
    """Notes the address that was asked for, and connects to the receiver instead."""

    def __init__(self, server):
        self.server, self.asked = server, []

    async def connect_tcp(self, host, port, *_):
        self.asked.append(host)
        return await httpcore.AnyIOBackend().connect_tcp("127.0.0.1", self.server.server_port)

    def post(self, *answers, listed="", path="/200", seconds=60):
        """Each answer is what one look-up of the name gives."""
        look_ups = iter(answers)
        sender = Sender(Guard(listed), lambda _: map(ip_address, next(look_ups)), self, seconds)
        return sender.post(f"http://hooks.test{path}", {}, b"{}")


@pytest.fixture(scope="module")
def server():
    with receiver() as server:
        yield server


@pytest.fixture
def board(server):
    server.posts.clear()
    return Switchboard(server)


@pytest.mark.parametrize("address", NOT_PUBLIC)
def test_an_address_that_is_not_public_is_refused_by_name_and_as_written(board, address):
    with pytest.raises(NotPublic):
        board.post([address])
    assert board.asked == []
    with pytest.raises(NotPublic, match="LOWTIDE_WEBHOOK_ALLOW"):
        Guard("").check_url(f"http://[{address}]/" if ":" in address else f"http://{address}/")


@pytest.mark.parametrize(
    ("answers", "listed", "connected"),
    [
        ([[PUBLIC], ["10.1.2.3"]], "", PUBLIC),
        ([["10.1.2.3", PUBLIC]], "", PUBLIC),
        ([["192.168.0.1", "::ffff:10.1.2.3"]], "fd00::/8, 10.0.0.0/8", "10.1.2.3"),
        ([["10.1.2.3"]], "HOOKS.test", "10.1.2.3"),
    ],
)
def test_the_address_that_passed_is_the_one_connected_to(board, answers, listed, connected):
    assert board.post(*answers, listed=listed) == 200
    assert board.asked == [connected]
    assert board.server.posts["/200"][0].headers["host"] == "hooks.test"


def test_neither_a_redirect_nor_a_proxy_variable_is_followed(board, monkeypatch):
    for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY"):
        monkeypatch.setenv(name, board.server.url)
    assert board.post([PUBLIC], path="/307") == 307
    assert (board.asked, list(board.server.posts)) == ([PUBLIC], ["/307"])


def test_a_receiver_that_drips_its_answer_is_given_up_on(board):
    with pytest.raises(Unanswered, match="within"):
        board.post([PUBLIC], path="/drip", seconds=0.25)


@pytest.mark.parametrize(
    "url",
    [
        *["", "hooks.test/path", "ftp://hooks.test", "http://", "http://a..b", "http://a:99999"],
        *["http://user:word@hooks.test", "http://a\0b", "http://a/\r\nb: c", "http://a/\ud800"],
        *["http://LocalHost./", "http://a.localhost", "http://127.1", "http://0x7f000001"],
        *["http://2130706433", "http://0177.0.0.1", "http://[fe80::1%25eth0]", "http://a b/"],
    ],
)
def test_a_url_that_can_never_be_allowed_is_refused(url):
    with pytest.raises(BadInput):
        Guard("10.0.0.0/8").check_url(url)


def test_the_operators_list_is_checked(monkeypatch):
    monkeypatch.setenv("LOWTIDE_WEBHOOK_ALLOW", "127.0.0.1, hooks.internal,fd00::/8")
    guard = Guard(load_settings().webhook_allow)
    for url in ("http://localhost:9/a?b=c", "https://[fd00::1]/", "https://bücher.test"):
        guard.check_url(url)
    monkeypatch.setenv("LOWTIDE_WEBHOOK_ALLOW", "http://hooks.internal")
    with pytest.raises(BadSetting, match="LOWTIDE_WEBHOOK_ALLOW"):
        load_settings()
