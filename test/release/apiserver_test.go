//go:build large

package release_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

const kubeconfigForm = `
clusters: [{name: test, cluster: {server: "https://127.0.0.1:%d", certificate-authority: ca.pem}}]
users: [{name: test, user: {token: test-token}}]
contexts: [{name: test, context: {cluster: test, user: test, namespace: kafka}}]
current-context: test
`

// An apiServer is Kubernetes' API server on loopback, with no controllers and no nodes.
type apiServer struct {
	t          *testing.T
	kubeconfig string
}

func startAPIServer(t *testing.T) *apiServer {
	dir := t.TempDir()
	authority := faultproxy.NewAuthority()
	certificate, key := authority.Issue("apiserver")
	writeFile(t, filepath.Join(dir, "ca.pem"), string(authority.PEM()))
	writeFile(t, filepath.Join(dir, "cert.pem"), string(certificate))
	writeFile(t, filepath.Join(dir, "key.pem"), string(key))
	writeFile(t, filepath.Join(dir, "tokens.csv"), "test-token,test,1,system:masters\n")

	etcd := fmt.Sprint("http://127.0.0.1:", servers.FreePort())
	startIn(t, dir, "etcd", "--listen-client-urls="+etcd, "--advertise-client-urls="+etcd,
		fmt.Sprint("--listen-peer-urls=http://127.0.0.1:", servers.FreePort()))
	port := servers.FreePort()
	startIn(t, dir, "kube-apiserver", "--etcd-servers="+etcd, "--token-auth-file=tokens.csv",
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", fmt.Sprint("--secure-port=", port),
		"--tls-cert-file=cert.pem", "--tls-private-key-file=key.pem", "--endpoint-reconciler-type=none",
		"--service-account-issuer=test", "--service-account-key-file=cert.pem", "--service-account-signing-key-file=key.pem",
		"--service-cluster-ip-range=10.0.0.0/24", "--feature-gates=PodTopologyLabelsAdmission=true")

	s := &apiServer{t: t, kubeconfig: writeFile(t, filepath.Join(dir, "kubeconfig"), fmt.Sprintf(kubeconfigForm, port))}
	rig.Eventually(t, func(c *assert.CollectT) { rig.Output(c, 0, s.command("get", "--raw=/readyz")) })
	return s
}

func startIn(t *testing.T, dir, program string, args ...string) {
	cmd := exec.Command(rig.Program(t, program), args...)
	cmd.Dir = dir
	cmd.Env = servers.Environment()
	startProcess(t, cmd)
}

func (s *apiServer) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.t.Context(), rig.Program(s.t, "kubectl"), args...)
	cmd.Env = []string{"HOME=" + filepath.Dir(s.kubeconfig), "KUBECONFIG=" + s.kubeconfig}
	return cmd
}

func (s *apiServer) kubectl(args ...string) string {
	stdout, _ := rig.Output(s.t, 0, s.command(args...))
	return stdout
}

// apply fails for a field that the server does not know, and for any warning.
func (s *apiServer) apply(manifest string, args ...string) {
	path := writeFile(s.t, filepath.Join(s.t.TempDir(), "manifest.yaml"), manifest)
	s.kubectl(append([]string{"apply", "--validate=strict", "--warnings-as-errors", "--filename=" + path}, args...)...)
}

func TestLargeKubernetesAcceptsTheChartAsRestrictedAndGivesAPodItsZone(t *testing.T) {
	s := startAPIServer(t)
	s.kubectl("create", "namespace", "kafka")
	s.kubectl("label", "namespace", "kafka", "pod-security.kubernetes.io/enforce=restricted", "pod-security.kubernetes.io/warn=restricted")

	// The Prometheus Operator's kinds are left out, since their schemas are not part of Kubernetes.
	builtIn := slices.Concat(everyOption[:1], []string{"--set=monitoring.serviceMonitor=false"})
	for _, args := range [][]string{{"--set=auth.enabled=false,tls.existingSecret=,catalog.existingSecret="}, nil, builtIn} {
		install := []string{"upgrade", "--install", "yarder", chartPath, "--kubeconfig=" + s.kubeconfig}
		rig.Output(t, 0, helm(t, slices.Concat(install, guideValues(t), args)...))
		manifest, _ := rig.Output(t, 0, helm(t, "get", "manifest", "yarder", "--kubeconfig="+s.kubeconfig))
		s.apply(manifest, "--server-side", "--force-conflicts", "--dry-run=server")
	}

	// This does what the StatefulSet's controller and the scheduler would.
	s.apply(`{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node-1", "labels": {"topology.kubernetes.io/zone": "zone-a"}}}`)
	spec := s.kubectl("get", "statefulset/yarder", "--output=jsonpath={.spec.template.spec}")
	s.apply(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "yarder-0"}, "spec": ` + spec + `}`)
	binding := `{"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "yarder-0"}, "target": {"kind": "Node", "name": "node-1"}}`
	s.kubectl("create", "--raw=/api/v1/namespaces/kafka/pods/yarder-0/binding",
		"--filename="+writeFile(t, filepath.Join(t.TempDir(), "binding.json"), binding))
	assert.JSONEq(t, `{"topology.kubernetes.io/zone": "zone-a"}`, s.kubectl("get", "pod/yarder-0", "--output=jsonpath={.metadata.labels}"))
}
