"""Move a plan to another trace of the same model, with no search.

A trace at other sizes can differ in small ways: at one token, a decoder's attention is no longer causal.
"""

from dataclasses import replace

from wavescope.variants.capture.program import Program, SiteClass
from wavescope.variants.plan import Front, Plan
from wavescope.variants.search.rules.catalogue import RULES, replay, split_move
from wavescope.variants.search.searcher import target_of


def transfer(plan: Plan, searched: Program, program: Program) -> Plan:
    fronts = []
    for index, group in enumerate(program.classes):
        same = [f for f in plan.fronts if searched.classes[f.subgraph].graph.root == group.graph.root]
        storages = _storages(program, group)
        same_weights = [
            f for f in plan.fronts if storages & _storages(searched, searched.classes[f.subgraph])
        ]
        if front := next(iter([f for f in same if f in same_weights] or same or same_weights), None):
            fronts.append(_moved(front, index, group, one_size=len(plan.samples) == 1))
    return replace(plan, fronts=fronts)


def _storages(program: Program, group: SiteClass) -> set[int]:
    return {weight.untyped_storage().data_ptr() for site in group.sites for weight in program.weights(site)}


def _moved(front: Front, index: int, group: SiteClass, one_size: bool) -> Front:
    # Timings at one size cannot tell where such a rule turns into a loss.
    risky = {rule.name for rule in RULES if rule.shape_sensitive and one_size}
    variants = [
        replace(variant, graph=replay(group.graph, variant.rules, target_of(group, tuned=True))[0])
        for variant in front.variants
        if variant.noise and risky.isdisjoint(split_move(move)[0] for move in variant.rules)
    ]
    inputs = len(group.input_dims)
    alike = len(front.features[0]) == inputs
    return Front(index, variants, front.features if alike else [[1.0] * inputs] * len(front.features))
