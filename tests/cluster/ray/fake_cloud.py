"""A node provider for Ray's autoscaler, which starts real nodes on this machine.

Ray's own `fake_multinode` type needs a file of defaults that its wheel lacks, and its nodes' ids all start alike.
"""

import secrets

from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider
from ray.autoscaler.tags import TAG_RAY_USER_NODE_TYPE


class Provider(FakeMultiNodeProvider):
    def _next_hex_node_id(self):
        return secrets.token_hex(28)

    def create_node_with_resources_and_labels(self, node_config, tags, count, resources, labels):
        """`ray start`, which a real provider runs, gives a node this label by itself."""
        labels = labels | {"ray.io/node-group": tags[TAG_RAY_USER_NODE_TYPE]}
        super().create_node_with_resources_and_labels(node_config, tags, count, resources, labels)
