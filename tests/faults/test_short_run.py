"""Every kind of fault once, against real processes."""

from bench.faults.campaign import Campaign


def test_no_kind_of_fault_loses_a_request_or_breaks_the_ledger(tmp_path, postgres_server, redis_server):
    # The fixtures only skip this where a server is lacking: each rig starts its own.
    campaign = Campaign(tmp_path, faults=0, seed=1, stacks=3)
    campaign.start()
    campaign.join()
    assert campaign.breaches == []
    assert all(campaign.recoveries.values()), campaign.tally().table()
    # The load was not idle.
    wanted = {"pod.placed", "pod.packed", "pod.deleted", "sandbox.allocated", "sandbox.deleted"}
    assert wanted <= campaign.events.keys()
