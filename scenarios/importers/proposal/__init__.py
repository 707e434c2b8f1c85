"""The choices that turn a user's vessels into a scenario."""

from cathgym.scenarios.importers.proposal.scenario import propose_scenario

__all__ = ["propose_scenario"]
