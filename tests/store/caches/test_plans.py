from lowtide.store.caches.plans import Plans


def test_a_plan_belongs_to_its_tenant(backends):
    for entry in (b"first", b"\x00second"):
        Plans(backends, "default").put("key", entry)
    assert Plans(backends, "default").get("key") == b"\x00second"
    assert Plans(backends, "other").get("key") is None
