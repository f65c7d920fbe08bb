from abkit.claude.stand_in import PrefixCache


def request(system, task, ttl="5m"):
    mark = {"cache_control": {"type": "ephemeral", "ttl": ttl}}
    blocks = [{"type": "text", "text": text, **mark} for text in (system * 8000, task * 400)]
    return {"model": "m", "system": blocks[:1], "messages": [{"role": "user", "content": blocks[1:]}]}


def test_a_prefix_is_read_until_it_has_gone_unused_for_its_ttl():
    now = [0]
    cache = PrefixCache(lambda: now[0])

    def read_at(time, body):
        now[0] = time
        return cache.meter(body)["cache_read_input_tokens"]

    assert read_at(0, request("s", "a")) == 0
    shared = read_at(200, request("s", "b"))
    assert 2000 < shared < read_at(400, request("s", "b"))
    assert read_at(401, request("other", "b")) == 0
    assert read_at(701, request("s", "b", "1h")) == 0
    assert read_at(4000, request("s", "c", "1h")) == shared
