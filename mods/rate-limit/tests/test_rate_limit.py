def test_it_caps_only_the_listed_tools(modkit):
    mod = modkit.load(options={"tools": ["Refund"], "limit": 2})
    assert ["deny" in modkit.call("Refund") for _ in range(3)] == [False, False, True]
    assert ["deny" in modkit.call("Read") for _ in range(3)] == [False, False, False]
    assert modkit.stored(mod) == {"Refund": 3}
