package release_test

// This file stands in for a kubelet. It runs a pod of the chart as a process on loopback, with the arguments, the
// variables and the files that the pod would have. Each mount is a directory of the test's, and paths are changed to match.

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/servers"
)

type statefulSet struct {
	Spec struct {
		ServiceName string `yaml:"serviceName"`
		Template    podTemplate
	}
}

type podTemplate struct {
	Metadata metadata
	Spec     struct {
		ServiceAccountName string `yaml:"serviceAccountName"`
		Containers         []container
		Volumes            []volume
	}
}

type container struct {
	Args []string
	Env  []struct {
		Name, Value string
		ValueFrom   struct {
			FieldRef struct {
				FieldPath string `yaml:"fieldPath"`
			} `yaml:"fieldRef"`
		} `yaml:"valueFrom"`
	}
	EnvFrom []struct {
		SecretRef struct{ Name string } `yaml:"secretRef"`
	} `yaml:"envFrom"`
	Ports []struct {
		Name          string
		ContainerPort int `yaml:"containerPort"`
	}
	LivenessProbe  probe `yaml:"livenessProbe"`
	ReadinessProbe probe `yaml:"readinessProbe"`
	VolumeMounts   []struct {
		Name      string
		MountPath string `yaml:"mountPath"`
	} `yaml:"volumeMounts"`
}

type probe struct {
	HTTPGet struct{ Path, Port, Scheme string } `yaml:"httpGet"`
}

type volume struct {
	Name      string
	ConfigMap struct{ Name string } `yaml:"configMap"`
	Secret    struct {
		SecretName string `yaml:"secretName"`
		Items      []struct{ Key, Path string }
	}
}

// secrets has the keys and values of each Secret.
type secrets map[string]map[string]string

type pod struct {
	*servers.Process
	container
	name, zone string
	labels     map[string]string
}

// startPod starts the pod of this name, on a node in this zone.
func startPod(t *testing.T, all manifests, known secrets, name, zone string) *pod {
	t.Helper()
	template := find[statefulSet](t, all, "StatefulSet/yarder").Spec.Template
	p := &pod{container: template.Spec.Containers[0], name: name, zone: zone, labels: template.Metadata.Labels}
	p.labels["statefulset.kubernetes.io/pod-name"] = name

	root := t.TempDir()
	paths := p.pathsUnder(root)
	for _, mount := range p.VolumeMounts {
		i := slices.IndexFunc(template.Spec.Volumes, func(v volume) bool { return v.Name == mount.Name })
		require.NotEqual(t, -1, i, "there is no volume %s", mount.Name)
		require.NoError(t, os.MkdirAll(root+mount.MountPath, 0o700))
		for file, content := range template.Spec.Volumes[i].files(t, all, known, paths) {
			writeFile(t, filepath.Join(root, mount.MountPath, file), content)
		}
	}

	cmd := servers.YarderCommand()
	cmd.Env = servers.Environment()
	variables := p.variables(t, known)
	for variable, value := range variables {
		cmd.Env = append(cmd.Env, variable+"="+paths.Replace(value))
	}
	onLoopback := strings.NewReplacer("://:", "://127.0.0.1:", "=:", "=127.0.0.1:")
	for _, arg := range p.Args {
		for variable, value := range variables {
			arg = strings.ReplaceAll(arg, "$("+variable+")", value)
		}
		cmd.Args = append(cmd.Args, onLoopback.Replace(paths.Replace(arg)))
	}

	p.Process = startProcess(t, cmd)
	return p
}

func (p *pod) pathsUnder(root string) *strings.Replacer {
	var pairs []string
	for _, mount := range p.VolumeMounts {
		pairs = append(pairs, mount.MountPath, root+mount.MountPath)
	}
	return strings.NewReplacer(pairs...)
}

func (v volume) files(t *testing.T, all manifests, known secrets, paths *strings.Replacer) map[string]string {
	files := map[string]string{}
	switch {
	case v.ConfigMap.Name != "":
		for name, content := range find[struct{ Data map[string]string }](t, all, "ConfigMap/"+v.ConfigMap.Name).Data {
			files[name] = paths.Replace(content)
		}
	case len(v.Secret.Items) > 0:
		for _, item := range v.Secret.Items {
			require.Contains(t, known[v.Secret.SecretName], item.Key)
			files[item.Path] = known[v.Secret.SecretName][item.Key]
		}
	case v.Secret.SecretName != "":
		require.Contains(t, known, v.Secret.SecretName)
		files = known[v.Secret.SecretName]
	}
	return files
}

// variables returns those of the image, of envFrom and of env, each of which wins over those before it.
func (p *pod) variables(t *testing.T, known secrets) map[string]string {
	variables := map[string]string{}
	dockerfile := read(t, filepath.Join(servers.Root(), "deploy", "Dockerfile"))
	for _, match := range regexp.MustCompile(`(YARDER_\w+)=(\S+)`).FindAllStringSubmatch(dockerfile, -1) {
		variables[match[1]] = match[2]
	}
	for _, source := range p.EnvFrom {
		require.Contains(t, known, source.SecretRef.Name)
		maps.Copy(variables, known[source.SecretRef.Name])
	}

	fields := map[string]string{"metadata.name": p.name, "metadata.labels['topology.kubernetes.io/zone']": p.zone}
	for _, variable := range p.Env {
		variables[variable.Name] = variable.Value
		if path := variable.ValueFrom.FieldRef.FieldPath; path != "" {
			require.Contains(t, fields, path)
			variables[variable.Name] = fields[path]
		}
	}
	return variables
}

// port returns the number of a named port, or 0.
func (p *pod) port(name string) int {
	for _, port := range p.Ports {
		if port.Name == name {
			return port.ContainerPort
		}
	}
	return 0
}
