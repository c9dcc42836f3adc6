"""What NetworkPolicies admit, by Kubernetes' rules. Nothing here enforces them."""

from tests.deploy.namespace import matches


def admits(namespace, target, port, source, source_namespace=None):
    """`target` and `source` are the labels of two pods."""
    origin = {"kubernetes.io/metadata.name": source_namespace or namespace.name}
    own = {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}}

    def selects(selector, labels):
        return matches(selector.get("matchLabels", {}), labels)

    def is_source(peer):
        return selects(peer.get("namespaceSelector", own), origin) and selects(
            peer.get("podSelector", {}), source
        )

    def allows(rule):
        peers, ports = rule.get("from"), [entry["port"] for entry in rule.get("ports", [])]
        return (not peers or any(map(is_source, peers))) and (not ports or port in ports)

    policies = [policy["spec"] for policy in namespace.list("networkpolicies")]
    applied = [policy for policy in policies if selects(policy["podSelector"], target)]
    return not applied or any(allows(rule) for p in applied for rule in p.get("ingress", []))
