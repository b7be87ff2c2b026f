package release_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

func TestTheChartPassesHelmsLint(t *testing.T) {
	for _, more := range [][]string{nil, everyOption} {
		rig.Output(t, 0, helm(t, slices.Concat([]string{"lint", "--strict", chartPath}, guideValues(t), more)...))
	}
}

func TestTheChartHasThisReleasesVersion(t *testing.T) {
	version := read(t, filepath.Join(servers.Root(), "internal", "version", "VERSION"))
	assert.Contains(t, read(t, filepath.Join(chartPath, "Chart.yaml")), "appVersion: "+strings.TrimSpace(version)+"\n")
}

func TestTheChartRefusesBadValuesByNameAndRepeatsNoSecret(t *testing.T) {
	for value, want := range map[string]string{
		"replica=5":         "replica",
		"ports.kafka=80":    "/ports/kafka",
		"ports.kafka=9480":  "must differ",
		"image.repository=": "image.repository is required",
		"catalog.url=db":    "catalog.url must be a URL",
		"catalog.url=postgres://yarder:hunter2@db/yarder":   "catalog.existingSecret",
		"catalog.url=postgres://db/yarder?password=hunter2": "catalog.existingSecret",
		"store.url=/data/bucket":                            "all brokers must reach it",
		"store.url=s3://key:hunter2@bucket":                 "store.existingSecret",
		"auth.existingSecret=":                              "auth.existingSecret must name a Secret",
		"external.enabled=true":                             "external.domain is required",
		"serviceAccount.create=false":                       "identity needs serviceAccount.create",
		"monitoring.serviceMonitor=true":                    "monitoring.existingSecret must name a Secret",
		"settings.listen=:9093":                             "settings.listen is set by the chart",

		"schemaRegistry.enabled=true,auth.http=false":                          "schemaRegistry.enabled needs tls.existingSecret and auth.http",
		"settings.schema-registry-url=https://yarder:hunter2@registry":         "YARDER_SCHEMA_REGISTRY_URL",
		"external.enabled=true,external.domain=example.com,auth.enabled=false": "needs auth.enabled and tls.existingSecret",
	} {
		_, stderr := rig.Output(t, 1, templateCommand(t, "--set", value))
		assert.Contains(t, stderr, want, value)
		assert.NotContains(t, stderr, "hunter2")
	}
}

func TestTheSchemaRegistryIsServedOnlyIfItIsAskedFor(t *testing.T) {
	off, _ := rig.Output(t, 0, templateCommand(t))
	assert.NotContains(t, off, "schema-registry")

	on, _ := rig.Output(t, 0, templateCommand(t, "--set", "schemaRegistry.enabled=true,tls.existingSecret=tls"))
	for _, want := range []string{"--schema-registry=:8081", "containerPort: 8081", "targetPort: schema-registry", "http-auth: true"} {
		assert.Contains(t, on, want)
	}
}

type service struct {
	Metadata metadata
	Spec     struct{ Selector map[string]string }
}

func TestEachCloudsIdentityIsWhereThatCloudLooksForIt(t *testing.T) {
	all := render(t, everyOption...)
	account := find[struct{ Metadata metadata }](t, all, "ServiceAccount/yarder")
	assert.Subset(t, account.Metadata.Annotations, map[string]string{
		"eks.amazonaws.com/role-arn":        "arn:aws:iam::123456789012:role/yarder",
		"iam.gke.io/gcp-service-account":    "yarder@project.iam.gserviceaccount.com",
		"azure.workload.identity/client-id": "00000000-0000-0000-0000-000000000001",
	})

	template := find[statefulSet](t, all, "StatefulSet/yarder").Spec.Template
	assert.Equal(t, "yarder", template.Spec.ServiceAccountName)
	assert.Equal(t, "true", template.Metadata.Labels["azure.workload.identity/use"])
}

func TestPrometheusScrapesEachBrokerOnceAndLoadsTheAlerts(t *testing.T) {
	all := render(t, everyOption...)
	monitor := find[struct {
		Spec struct {
			Selector struct {
				MatchLabels map[string]string `yaml:"matchLabels"`
			}
		}
	}](t, all, "ServiceMonitor/yarder")

	var scraped []string
	for name := range all {
		if strings.HasPrefix(name, "Service/") && selects(monitor.Spec.Selector.MatchLabels, find[service](t, all, name).Metadata.Labels) {
			scraped = append(scraped, name)
		}
	}
	assert.Equal(t, []string{"Service/yarder-brokers"}, scraped)

	var alerts object
	require.NoError(t, yaml.Unmarshal([]byte(read(t, alertsPath)), &alerts))
	assert.Equal(t, alerts, find[struct{ Spec object }](t, all, "PrometheusRule/yarder").Spec)
}

func selects(selector, labels map[string]string) bool {
	for key, value := range selector {
		if labels[key] != value {
			return false
		}
	}
	return len(selector) > 0
}

func TestAChangeOfSettingsReplacesThePodsAndOneOfReplicasDoesNot(t *testing.T) {
	template := func(args ...string) podTemplate {
		return find[statefulSet](t, render(t, args...), "StatefulSet/yarder").Spec.Template
	}
	before := template()
	assert.NotEqual(t, before, template("--set=settings.wal=catalog"))
	assert.Equal(t, before, template("--set=replicas=5"))
}
