# Has the Prometheus Operator scrape the plugin's daemons in the cluster of kafka.yaml.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: my-cluster-yarder
spec:
  selector:
    matchLabels:
      strimzi.io/cluster: my-cluster
      strimzi.io/broker-role: "true"
  podMetricsEndpoints:
    # Strimzi's pods do not declare the daemon's port. So this selects one that they do declare, and changes the address.
    - port: tcp-replication
      relabelings:
        - {sourceLabels: [__address__], regex: '(.+):\d+', replacement: "${1}:9480", targetLabel: __address__}
        - {sourceLabels: [__meta_kubernetes_pod_name], targetLabel: instance}
        # The alerts expect a job whose name begins with yarder.
        - {replacement: yarder-plugin, targetLabel: job}
---
# Strimzi's own network policy closes every port that it does not know.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: my-cluster-yarder-metrics
spec:
  podSelector:
    matchLabels:
      strimzi.io/cluster: my-cluster
      strimzi.io/broker-role: "true"
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - {port: 9480}
