import json


def test_a_tenants_mods_are_managed_in_the_store(cli, samples):
    def tenant(command, *arguments):
        return cli("tenant", command, "acme", *arguments, "--store", "store.db")

    mistyped = tenant("erase", "--yes")
    assert (mistyped.returncode, "there is no store at" in mistyped.stderr) == (2, True)
    assert tenant("install", samples / "rate-limit", "--id", "cap", "--option", "limit=5").stdout
    assert "version 2" in tenant("configure", "cap", "--option", "tools=7").stdout
    refused = tenant("activate", "cap", "3")
    assert (refused.returncode, "it has 1, 2" in refused.stderr) == (1, True)
    assert tenant("install", samples / "rate-limit", "--id", "a b").returncode == 2
    assert tenant("list").stdout.split()[:4] == ["cap", "version", "2", "active"]
    assert json.loads(tenant("export").stdout)["mods"][1]["options"] == {"limit": 5, "tools": ["7"]}
    assert tenant("erase", "--yes").returncode == 0
    assert tenant("list").stdout == ""


def test_an_option_keeps_the_others_of_a_mod_that_is_only_a_shadow(cli, samples):
    def install(option):
        arguments = samples / "rate-limit", "--id", "cap", "--shadow", "--option", option
        return cli("tenant", "install", "acme", *arguments, "--store", "store.db")

    assert [install(each).returncode for each in ("limit=5", "tools=7", "x.limit=6")] == [0, 0, 2]
    exported = json.loads(cli("tenant", "export", "acme", "--store", "store.db").stdout)
    assert exported["mods"][-1]["options"] == {"limit": 5, "tools": ["7"]}
