"""Launching and ending nodes through Karpenter.

This rests on Karpenter's source, read in copies of mixed age (* is from before the v1 API):
- utils/nodeclaim: it manages every NodeClaim whose node class it supports, whoever made it.
- scheduling/nodeclaimtemplate.go: custom labels get their values when the NodeClaim is made.
- lifecycle/launch.go: a NodeClaim's labels win over the provider's, so type and zone are only requirements.
  A lack of capacity or an unready node class deletes it. Other errors leave `Launched` unknown.
- lifecycle/liveness.go: it is deleted if not launched in 5 minutes, or not registered in 15.
- lifecycle/registration.go: labels, annotations and taints are copied to the Node only at registration.
- lifecycle/initialization.go*: initialized means Ready, with no startup taint and every requested resource.
- disruption/drift.go: it has drifted if its hash or labels no longer agree with the NodePool.
- garbagecollection/controller.go*: only NodeClaims whose machine is gone are collected.
- state/statenode.go: a node is not disrupted before it is initialized, or while it has `do-not-disrupt`.
- utils/pod/scheduling.go: it buys for every `Unschedulable` pod, whatever its scheduler.
- AWS providers/instance*: the lowest price wins on demand, and `price-capacity-optimized` for spot.
"""
