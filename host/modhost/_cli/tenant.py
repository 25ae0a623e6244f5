"""`modhost tenant`: manage the mods that a tenant has installed in a store."""

import functools
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from typing import Any

import anyio
import click
import msgspec

from modhost._api.host import Host
from modhost._api.tenant import InstalledMod, Tenant
from modhost._base.grants import Grants
from modhost._cli.common import as_json, option_value, read_grants, say, split_options
from modhost._packages import Package, read_package
from modhost._packages.marketplace import find_plugin
from modhost._store.urls import missing_file
from modhost_abi.limits import Limits

_Options = list[tuple[str, str, str]]


@click.group()
def command() -> None:
    """Manage a tenant's installed mods. Running hosts follow within two seconds."""


def _read_context(_: click.Context, __: click.Parameter, text: str | None) -> dict[str, Any]:
    try:
        return msgspec.json.decode(text or "{}", type=dict[str, Any])
    except msgspec.MsgspecError as error:
        raise click.BadParameter(f"give a JSON object ({error})") from None


def _on_tenant(work: Callable[..., Awaitable[None]]) -> click.Command:
    """Makes a subcommand whose first argument is the tenant."""

    name = work.__name__.strip("_")

    @functools.wraps(work)
    def run(
        tenant: str, store: str | None, policy: tuple[str, ...], key: Any, context: Any, **rest: Any
    ) -> None:
        async def with_host() -> None:
            async with Host(store=store, mods=policy, secret_key=key) as host:
                await work(host.tenant(tenant, context=context), **rest)

        # With a mistyped path, `erase` would succeed and delete nothing.
        if name != "install" and store and (path := missing_file(store)):
            raise click.UsageError(f"there is no store at {path}; only `install` makes one")
        try:
            anyio.run(with_host)
        except ValueError as error:
            raise click.UsageError(str(error)) from None

    shared = [
        click.Argument(["tenant"]),
        click.Option(["--store"], metavar="URL", help="The hosts' store. [default: your own]"),
        click.Option(
            ["--policy"], metavar="MOD", multiple=True, help="One of the hosts' own mods, to judge."
        ),
        click.Option(
            ["--context"],
            metavar="JSON",
            callback=_read_context,
            help="A session's context, for mods that read it as they start.",
        ),
        click.Option(
            ["--secret-key", "key"],
            envvar="MODHOST_SECRET_KEY",
            show_envvar=True,
            help="The hosts' key for sensitive options.",
        ),
    ]
    return command.command(name, params=shared)(run)


def _settings(work: Callable[..., Awaitable[None]]) -> Callable[..., Awaitable[None]]:
    grants = click.option(
        "--grants",
        metavar="FILE.toml",
        callback=lambda context, parameter, path: path and read_grants(context, parameter, path),
        help="What the mod may do besides the defaults. [default: as before]",
    )
    options = click.option(
        "--option",
        "options",
        metavar="KEY=VALUE",
        multiple=True,
        callback=split_options,
        help="Set an option, and keep the others. May be repeated.",
    )
    return grants(options(work))


@_on_tenant
@click.argument("mod")
@click.option("--id", required=True, help="Names the mod's store and its place in the chain.")
@click.option("--plugin", metavar="NAME", help="Take this plugin from the marketplace folder MOD.")
@click.option("--shadow", is_flag=True, help="Only let it hear events, beside the active version.")
@_settings
async def _install(
    tenant: Tenant,
    mod: str,
    id: str,
    plugin: str | None,
    shadow: bool,
    grants: Grants | None,
    options: _Options,
) -> None:
    """Add a version of a mod, if it passes a trial load."""
    given = None
    if options:
        package = read_package(find_plugin(mod, plugin, Limits()) if plugin else mod, Limits())
        given = await _merged(tenant, id, package, options)
    installed = await tenant.install(
        mod, id=id, plugin=plugin, options=given, grants=grants, shadow=shadow
    )
    for warning in installed.warnings:
        say(f"warning: {warning}", err=True)
    _show(installed)


@_on_tenant
@click.argument("id")
@_settings
async def _configure(tenant: Tenant, id: str, grants: Grants | None, options: _Options) -> None:
    """Make a new version of the active code, with other options or grants."""
    given = await _merged(tenant, id, await tenant._active_package(id), options)
    _show(await tenant.configure(id, options=given, grants=grants))


@_on_tenant
@click.argument("id", required=False)
async def _list(tenant: Tenant, id: str | None) -> None:
    """List the mods in the order of the chain, or the kept versions of one."""
    for mod in await (tenant.mods() if id is None else tenant.versions(id)):
        _show(mod)


@_on_tenant
@click.argument("id")
@click.argument("version", type=int)
async def _activate(tenant: Tenant, id: str, version: int) -> None:
    """Promote a shadow, or roll back."""
    _show(await tenant.activate(id, version))


@_on_tenant
@click.argument("ids", metavar="ID...", nargs=-1, required=True)
async def _order(tenant: Tenant, ids: tuple[str, ...]) -> None:
    """Put the mods in this order, outermost first."""
    await tenant.order(ids)


@_on_tenant
@click.argument("id")
async def _remove(tenant: Tenant, id: str) -> None:
    """Delete all versions of a mod, and keep what it has stored."""
    await tenant.remove(id)


@_on_tenant
async def _records(tenant: Tenant) -> None:
    """Print the latest records, one JSON object a line."""
    for record in await tenant.records():
        click.echo(as_json(asdict(record)))


@_on_tenant
async def _export(tenant: Tenant) -> None:
    """Print all that the store holds of the tenant, as JSON."""
    click.echo(as_json(await tenant.export()))


@_on_tenant
@click.confirmation_option(prompt="Delete the tenant's mods, data, usage and records?")
async def _erase(tenant: Tenant) -> None:
    """Delete all that the store holds of the tenant."""
    await tenant.erase()


async def _merged(tenant: Tenant, id: str, package: Package, options: _Options) -> dict[str, Any]:
    for name, key, _ in options:
        if name not in ("", id, package.name):
            raise click.UsageError(f"--option {name}.{key} is for another mod than {id}")
    versions = await tenant.versions(id)
    current = [each for each in versions if each.active] or versions[-1:]
    earlier = current[0].options if current else {}
    return earlier | {key: option_value(package, key, text) for _, key, text in options}


def _show(mod: InstalledMod) -> None:
    role = "active" if mod.active else "shadow" if mod.shadow else "kept"
    say(f"{mod.id:<24} version {mod.version:<4} {role:<7} {mod.name} ({mod.tier})")
