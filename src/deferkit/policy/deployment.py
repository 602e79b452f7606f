"""What routes new cases: the fitted router, or the alternative that its verdict recommends."""

from dataclasses import replace

from deferkit.core.errors import require
from deferkit.core.verdict import CHOICES
from deferkit.policy.policy import Policy
from deferkit.policy.routing import OUT_OF_REACH, with_limits

_OVERRIDE = "give --use router, or use='router' to a Deferrer"


def choice_of(policy: Policy, use: str | None = None) -> str:
    """The one of `CHOICES` that the user named or, failing that, the verdict."""
    use, verdict = use or policy.metadata.use, policy.metadata.verdict
    if use is not None:
        require(use in CHOICES, f"use is {use!r}. Choose from: {', '.join(CHOICES)}.")
        return use
    if verdict is None or verdict["action"] == "wait":
        return "router"
    require(
        verdict["action"] in CHOICES,
        f'The verdict on this router is: "{verdict["text"]}" To use it anyway, {_OVERRIDE}.',
    )
    return verdict["action"]


def deployed(policy: Policy, use: str | None = None) -> Policy:
    """What the policy's verdict recommends, under the policy's limits.

    Args:
        policy: As it was fitted. Without a verdict, or with an inconclusive one, it is the result.
        use: Overrides the verdict: `router`, `threshold`, `corrected_threshold`,
            `corrected_model` or `model`.
    """
    choice, rule, rate = choice_of(policy, use), policy.rule, policy.metadata.defer_rate
    if choice == "router":
        return policy
    if choice in ("threshold", "corrected_threshold"):
        corrected = policy.corrected_baseline() if choice == "corrected_threshold" else None
        chosen = with_limits(corrected or _baseline(policy), rule.max_defer, rule.capacity, rate)
    else:
        require(
            not rate,
            f"{CHOICES[choice].capitalize()} is in use, so no deferral rate can be met. Leave out "
            f"the rate, or {_OVERRIDE}.",
        )
        model = _baseline(policy) if choice == "model" and policy.baseline else policy
        # With the jitter of a user's rate of 0, even the cases that it cannot judge are kept.
        uncapped = replace(model.rule, max_defer=None, capacity=None, jitter=rule.jitter)
        chosen = model.with_rule(replace(uncapped, rate_threshold=OUT_OF_REACH))
    # Once saved, it routes as it is, and the verdict is not applied to it again.
    chosen.metadata.use = "router"
    return chosen


def _baseline(policy: Policy) -> Policy:
    """The ordinary classifier and its threshold, reading cases as the policy does."""
    require(policy.baseline, "This router was fitted without a threshold. Fit it with baselines.")
    assert policy.baseline is not None
    plain = policy.with_rule(policy.baseline.rule)
    for part in ("scorer", "classifier", "router", "blend", "combiner", "choices", "baseline"):
        setattr(plain, part, getattr(policy.baseline, part))
    own = policy.baseline.metadata
    plain.metadata.gains, plain.metadata.demand = own.gains, own.demand
    return plain
