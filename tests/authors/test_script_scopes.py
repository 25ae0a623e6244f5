import pytest

IN_A_DEFAULT = """
    function isRisky(command = e.command) {
      const e = /sudo/.exec(command)
      return e !== null
    }
    return isRisky() ? { deny: 'No.' } : next(e)
"""
IN_THE_NAME_OF_A_METHOD = """
    const handlers = { [e.command](e) {} }
    return 'sudo ls' in handlers ? { deny: 'No.' } : next(e)
"""


@pytest.mark.parametrize("body", [IN_A_DEFAULT, IN_THE_NAME_OF_A_METHOD], ids=["default", "name"])
def test_the_event_is_read_beside_a_function_that_reuses_its_name(modkit, write, body):
    hook = f"on('tool.call', ($, e, next) => {{ {body} }})"
    modkit.load(write("guard.js", f"export function register(on) {{ {hook} }}"))
    assert modkit.call("Bash", command="sudo ls") == {"deny": "No."}
    assert modkit.call("Bash", command="ls") == {"result": "ok"}
