package registry

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/yarder-project/yarder/internal/broker/auth"
	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/version"
)

// A route is one kind of request. Its guard runs once the client is known. Its handler returns the answer,
// and runs again if it fails with catalog.ErrSubjectChanged.
type route struct {
	pattern string
	guard   func(*call) error
	handle  func(*call) (any, error)
}

// routes is every route of the registry. The tests take it from Patterns, and try each as a stranger and as a user with no rights.
var routes = []route{
	{"GET /{$}", anyClient, always(struct{}{})},
	{"POST /{$}", anyClient, always(struct{}{})},
	{"GET /contexts", anyClient, (*call).listContexts},
	{"GET /schemas/types", anyClient, always([]string{"JSON", "PROTOBUF", "AVRO"})},
	{"GET /v1/metadata/version", anyClient, getBrokerVersion},
	{"GET /v1/metadata/id", anyClient, (*call).getClusterID},

	// These show only what belongs to the subjects that the client may read.
	{"GET /subjects", anyClient, (*call).listSubjects},
	{"GET /schemas", anyClient, (*call).listSchemas},
	{"GET /schemas/ids/{id}", anyClient, (*call).getSchema},
	{"GET /schemas/ids/{id}/schema", anyClient, (*call).getSchemaText},
	{"GET /schemas/ids/{id}/subjects", anyClient, (*call).listSubjectsOfSchema},
	{"GET /schemas/ids/{id}/versions", anyClient, (*call).listVersionsOfSchema},
	{"GET /schemas/guids/{guid}", anyClient, (*call).getSchema},
	{"GET /schemas/guids/{guid}/ids", anyClient, (*call).listIDsOfGUID},

	{"POST /subjects/{subject}", onSubject(auth.Describe), (*call).lookUp},
	{"DELETE /subjects/{subject}", onSubject(auth.Delete), (*call).deleteSubject},
	{"GET /subjects/{subject}/metadata", onSubject(auth.Describe), (*call).getLatestWithMetadata},
	{"GET /subjects/{subject}/versions", onSubject(auth.Describe), (*call).listVersions},
	{"POST /subjects/{subject}/versions", onSubject(auth.Write), (*call).register},
	{"GET /subjects/{subject}/versions/{version}", onSubject(auth.Describe), (*call).getVersion},
	{"DELETE /subjects/{subject}/versions/{version}", onSubject(auth.Delete), (*call).deleteVersion},
	{"GET /subjects/{subject}/versions/{version}/schema", onSubject(auth.Describe), (*call).getVersionText},
	{"GET /subjects/{subject}/versions/{version}/referencedby", onSubject(auth.Describe), (*call).listReferrers},

	{"POST /compatibility/subjects/{subject}/versions", onSubject(auth.Describe), (*call).testAgainstSubject},
	{"POST /compatibility/subjects/{subject}/versions/{version}", onSubject(auth.Describe), (*call).testAgainstVersion},

	{"GET /config", onSettings(auth.DescribeConfigs), (*call).getConfig},
	{"PUT /config", onSettings(auth.AlterConfigs), (*call).putConfig},
	{"DELETE /config", onSettings(auth.AlterConfigs), (*call).deleteConfig},
	{"GET /config/{subject}", onSettings(auth.DescribeConfigs), (*call).getConfig},
	{"PUT /config/{subject}", onSettings(auth.AlterConfigs), (*call).putConfig},
	{"DELETE /config/{subject}", onSettings(auth.AlterConfigs), (*call).deleteConfig},

	{"GET /mode", onSettings(auth.DescribeConfigs), (*call).getMode},
	{"PUT /mode", onSettings(auth.AlterConfigs), (*call).putMode},
	{"DELETE /mode", onSettings(auth.AlterConfigs), (*call).deleteMode},
	{"GET /mode/{subject}", onSettings(auth.DescribeConfigs), (*call).getMode},
	{"PUT /mode/{subject}", onSettings(auth.AlterConfigs), (*call).putMode},
	{"DELETE /mode/{subject}", onSettings(auth.AlterConfigs), (*call).deleteMode},
}

// Patterns returns the pattern of every route, as http.ServeMux takes it.
func Patterns() (patterns []string) {
	for _, r := range routes {
		patterns = append(patterns, r.pattern)
	}
	return patterns
}

// unserved answers what is no route. Clients take a 404 to mean that the registry lacks a feature, and do without it.
func unserved(status int) route {
	return route{pattern: "other", guard: func(*call) error { return refuseWithStatus(status) }}
}

func anyClient(*call) error { return nil }

func onSubject(op kmsg.ACLOperation) func(*call) error {
	return func(c *call) error {
		if c.name == catalog.GlobalSubject {
			return refuse(codeInvalidSubject, "A subject's name must not be empty.")
		}
		return c.authorize(op, c.name)
	}
}

// onSettings guards the settings of a subject, or of the whole registry if the path names none.
func onSettings(op kmsg.ACLOperation) func(*call) error {
	return func(c *call) error { return c.authorize(op, c.name) }
}

func always(answer any) func(*call) (any, error) {
	return func(*call) (any, error) { return answer, nil }
}

func (c *call) listContexts() (any, error) { return page(c, []string{"."}) }

// getBrokerVersion has no commit to name, since the binary does not record one.
func getBrokerVersion(*call) (any, error) {
	return map[string]string{"version": version.String(), "commitId": "unknown"}, nil
}

func (c *call) getClusterID() (any, error) {
	clusters := map[string]string{"kafka-cluster": c.ClusterID, "schema-registry-cluster": "schema-registry"}
	return map[string]any{"id": c.ClusterID, "scope": map[string]any{"path": []string{}, "clusters": clusters}}, nil
}
