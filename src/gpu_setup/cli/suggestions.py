"""Answers a mistyped command with the nearest real one."""

import click

_INSTEAD = {"uninstall": "Use `pip uninstall`.", "rollback": "Did you mean 'undo'?", "purge": "Did you mean 'clear'?"}
"""pip's commands, whose nearest spelling here means something else."""


class SuggestingGroup(click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        commands, typed = self.list_commands(ctx), args[0]
        if typed not in commands and not ctx.resilient_parsing:
            import difflib

            if typed in _INSTEAD:
                raise click.UsageError(f"There is no command {typed!r}. {_INSTEAD[typed]}", ctx)
            if nearest := difflib.get_close_matches(typed.lower(), commands, 1, 0.7):
                raise click.UsageError(f"There is no command {typed!r}. Did you mean {nearest[0]!r}?", ctx)
        return super().resolve_command(ctx, args)
