import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from addonmgr.core.object.record import Record
from addonmgr.engine.mailbox import Mailbox
from addonmgr.kube.client import Client
from addonmgr.kube.kubeconfig import Kubeconfig
from addonmgr.store.documents import Documents
from addonmgr.store.inventory import Inventory
from tests.core.values import REF


def test_a_record_never_seems_missing_while_another_thread_changes_it(cluster, request):
    documents = Documents(Client(Kubeconfig((str(cluster.kubeconfig),))), "unsaved")
    inventory = Inventory(documents, Mailbox(), lambda: True)
    inventory.update(REF, lambda old: Record())
    request.addfinalizer(partial(sys.setswitchinterval, sys.getswitchinterval()))
    sys.setswitchinterval(1e-6)

    def change():
        for number in range(20_000):
            inventory.update(REF, lambda old, number=number: old._replace(digest=str(number)))

    with ThreadPoolExecutor() as pool:
        changing = pool.submit(change)
        while not changing.done():
            assert REF in inventory
    assert inventory.get(REF).digest == "19999"
