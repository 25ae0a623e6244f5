"""Changing a public name is a decision, so it takes a change here too."""

import importlib
import pkgutil

import pytest

import modhost
import modhost.integrations

PUBLIC = {
    "modhost": """
        CallError Caller Grants HookFailed Host Inspection InstalledMod InvalidValue LimitExceeded
        Limits LoadError Mod ModhostError Notice Question Record Restart Session StartError
        StatusChange Tenant Trace
    """,
    "modhost.blocking": "Host Mod Session Tenant Turn on_loop",
    "modhost.chaos": """
        Incident MISBEHAVIOURS Report Violation fault_worker_inside kill_worker rogue_mod run
        stop_worker
    """,
    "modhost.providers": """
        AbortRequest Answered Block ClassifyRequest CompleteRequest ContextUsage ForkRequest
        Message MessagesRequest ModelClassify ModelComplete ModelFork Provider SessionMessages
        SessionModel SessionTurns SessionUsage TokenUsage TurnAbort Unanswered UsageReport
        UsageRequest
    """,
    "modhost.testing": "Clock Drawing Kit Lab",
    "modhost.tools": "EVENTS Registration Shown Tool as_text folded input_schema outgrows",
    "modhost.turns": "Block EVENTS PromptDropped Reply Turn",
    "modhost.types": """
        AbortError Api CommandRun Hook HooksError Next On Options PluginRegister PromptSubmit
        Result SessionEnd SessionStart ToolCall ToolCheck TurnComplete TurnStart TurnStep
        UiRender hold_back
    """,
    "modhost.integrations.fastmcp": "ModMiddleware",
    "modhost.integrations.langchain": "ModMiddleware asubmit create_agent submit",
    "modhost.integrations.openai_agents": "ModRunner with_mods",
    "modhost.integrations.pydantic_ai": "ModCapability",
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_names(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == PUBLIC[name].split()
    assert [each for each in module.__all__ if not hasattr(module, each)] == []


def test_no_other_module_is_public():
    found = {
        f"{package.__name__}.{module.name}"
        for package in (modhost, modhost.integrations)
        for module in pkgutil.iter_modules(package.__path__)
        if not module.name.startswith("_")
    }
    assert found == PUBLIC.keys() - {"modhost"} | {"modhost.integrations"}


def test_the_top_level_is_small():
    assert len(modhost.__all__) < 24
