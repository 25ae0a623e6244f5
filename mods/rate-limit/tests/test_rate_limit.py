def test_it_caps_only_the_listed_tools(modkit):
    mod = modkit.load(options={"tools": ["Refund"], "limit": 2})
    assert ["deny" in modkit.call("Refund") for _ in range(3)] == [False, False, True]
    assert ["deny" in modkit.call("Read") for _ in range(3)] == [False, False, False]
    assert modkit.stored(mod) == {"Refund": 3}


def test_a_new_window_begins_when_the_old_one_ends(modkit):
    mod = modkit.load(options={"limit": 1, "seconds": 10})
    assert "result" in modkit.call("Refund")
    modkit.clock.advance(9_999)
    assert "deny" in modkit.call("Refund")
    modkit.clock.advance(1)
    assert modkit.stored(mod) == {}
    assert "result" in modkit.call("Refund")
