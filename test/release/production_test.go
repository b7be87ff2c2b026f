package release_test

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/yarder-project/yarder/test/faultproxy"
	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

// The commands are taken from docs/production.md.
func TestTheProductionGuideLeadsToASecuredClusterWhoseAlertsFire(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.follow("Going to production")
	s.dir = filepath.Join(s.dir, "yarder-setup")
	s.follow("1. Make the database")
	s.follow("2. Check the bucket")
	s.follow("3. Make a certificate")
	s.follow("4. Write the settings")

	starting := s.blocks("5. Start the brokers")
	require.Len(t, starting, 2)
	var brokers []*servers.Process
	for i := range s.machines {
		brokers = append(brokers, s.startBroker(i, starting[0]))
	}
	for i := range s.machines {
		assert.Contains(t, s.run(forMachine(i, starting[1])), "ready")
	}

	granting := s.blocks("6. Add a topic, a user and ACLs")
	require.Len(t, granting, 2)
	s.run(granting[0])
	// A person takes longer to type the next commands than the new user and its ACLs take to reach every broker.
	output := s.runUntil(granting[1], "the first order\n")
	assert.Contains(t, output, "no ACL allows this user")
	assert.Equal(t, "401", s.run(`curl -s --cacert ca.pem -o answer -w '%{http_code}' https://broker-1.example.com:9480/metrics`))

	s.follow("7. Load the alerts")
	prometheus := s.startPrometheus()
	awaitValue(t, prometheus, `count(yarder_cluster_brokers == 3)`, "3")
	awaitValue(t, prometheus, `sum(yarder_topic_produced_records_total{topic="orders"}) > bool 0`, "1")
	awaitValue(t, prometheus, `sum(yarder_catalog_transaction_duration_seconds_count{kind="append"}) > bool 0`, "1")
	awaitValue(t, prometheus, `sum(yarder_store_request_cost_dollars_total) > bool 0`, "1")

	brokers[2].Stop(rig.Patience)
	assert.Zero(t, brokers[2].ExitCode())
	fired := s.awaitAlert("YarderUnreachable", s.machines[2].http)
	assert.Contains(t, fired.Annotations["action"], "its log")
	s.runUntil(strings.Join(s.blocks("8. Rehearse"), ""), "Everything acknowledged up to")
}

// A site is what the guide takes for granted, all on loopback.
type site struct {
	t *testing.T
	// home is the reader's home directory, dir is where the commands run, and install stands for /opt/yarder.
	home, dir, install string
	machines           [3]struct{ kafka, http string }
	// names turns the guide's made-up names into the site's.
	names  *strings.Replacer
	alerts chan alert
}

type alert struct{ Labels, Annotations map[string]string }

func freeAddress() string { return fmt.Sprint("127.0.0.1:", servers.FreePort()) }

func newSite(t *testing.T) *site {
	rig.Needs(t, "PostgreSQL, SeaweedFS, Prometheus, openssl and curl")
	s := &site{t: t, home: t.TempDir(), install: t.TempDir(), alerts: make(chan alert, 1000)}
	s.dir = s.home
	require.NoError(t, os.Symlink(filepath.Join(servers.Root(), "dist", "yarder"), filepath.Join(s.install, "yarder")))
	impatient := regexp.MustCompile(`for: \d+m`).ReplaceAllString(read(t, alertsPath), "for: 1s")
	writeFile(t, filepath.Join(s.install, "deploy", "monitoring", "alerts.yml"), impatient)

	_, postgresPort, _ := net.SplitHostPort(s.startPostgres().Address)
	store := rig.NewStore(t, rig.Seaweed)
	pairs := []string{
		"/opt/yarder", s.install,
		"-h db.example.com -p 5432 -U postgres", "-h 127.0.0.1 -p " + postgresPort + " -U test",
		"db.example.com:5432", "127.0.0.1:" + postgresPort,
		"s3://my-bucket/kafka?region=eu-west-1", store.StoreURL(store.Proxy.URL, "kafka"),
		"DNS:broker-1.example.com", "IP:127.0.0.1",
		"alertmanager.example.com:9093", s.startAlertmanager(),
		"_interval: 15s", "_interval: 1s",
	}
	for i := range s.machines {
		machine := &s.machines[i]
		machine.kafka = freeAddress()
		machine.http = freeAddress()
		host := fmt.Sprintf("broker-%d.example.com", i+1)
		pairs = append(pairs, host+":9093", machine.kafka, host+":9480", machine.http)
	}
	s.names = strings.NewReplacer(pairs...)
	return s
}

// startPostgres runs a server that admits the brokers' role only with TLS and its password.
func (s *site) startPostgres() *servers.Postgres {
	t := s.t
	authority := faultproxy.NewAuthority()
	writeFile(t, filepath.Join(s.home, "db-ca.pem"), string(authority.PEM()))
	certificate, key := authority.Issue("postgres")

	postgres := rig.PostgresFrom(t, servers.InitPostgres)
	require.NoError(t, postgres.WriteFile("server.crt", certificate))
	require.NoError(t, postgres.WriteFile("server.key", key))
	require.NoError(t, postgres.WriteFile("postgresql.auto.conf", []byte("ssl = on\n")))
	rules := "host all test 127.0.0.1/32 trust\nhostssl yarder yarder 127.0.0.1/32 scram-sha-256\n"
	require.NoError(t, postgres.WriteFile("pg_hba.conf", []byte(rules)))
	require.NoError(t, postgres.Start(t.Context()))
	return postgres
}

// startAlertmanager returns the address of a server that passes what Prometheus sends it to s.alerts.
func (s *site) startAlertmanager() string {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var alerts []alert
		// Prometheus may be killed in the middle of a request.
		_ = json.NewDecoder(r.Body).Decode(&alerts)
		for _, a := range alerts {
			s.alerts <- a
		}
	}))
	s.t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func (s *site) awaitAlert(name, instance string) alert {
	for {
		if a := rig.Await(s.t, s.alerts); a.Labels["alertname"] == name && a.Labels["instance"] == instance {
			return a
		}
	}
}

// blocks returns the shell blocks under a heading of the guide.
func (s *site) blocks(heading string) (scripts []string) {
	_, section, _ := strings.Cut(read(s.t, filepath.Join(servers.Root(), "docs", "production.md")), "# "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1) {
		scripts = append(scripts, match[1])
	}
	require.NotEmpty(s.t, scripts, "the guide has no commands under %q", heading)
	return scripts
}

func (s *site) follow(heading string) { s.run(strings.Join(s.blocks(heading), "")) }

// run returns all that a script prints, and fails the test if any of its commands fails.
func (s *site) run(script string) string {
	output, _ := rig.Output(s.t, 0, s.command(script))
	return output
}

// runUntil repeats a script until it succeeds and prints want.
func (s *site) runUntil(script, want string) string {
	outputs := make(chan string, 1)
	rig.Eventually(s.t, func(c *assert.CollectT) {
		output, _ := rig.Output(c, 0, s.command(script))
		require.Contains(c, output, want)
		outputs <- output
	})
	return <-outputs
}

func (s *site) command(script string) *exec.Cmd {
	script = s.names.Replace(script)
	path := []string{s.install}
	for _, program := range []string{"psql", "promtool", "openssl", "curl"} {
		path = append(path, filepath.Dir(rig.Program(s.t, program)))
	}

	cmd := exec.CommandContext(s.t.Context(), "sh", "-ec", "exec 2>&1\n"+script)
	cmd.Dir = s.dir
	cmd.Env = servers.YarderCommand().Env
	cmd.Env = append(cmd.Env, "HOME="+s.home, "PATH="+strings.Join(path, ":")+":"+os.Getenv("PATH"))
	return cmd
}

// forMachine changes commands for the first machine into those for another.
func forMachine(i int, script string) string {
	return strings.NewReplacer("broker-1", fmt.Sprint("broker-", i+1), "eu-west-1a", fmt.Sprintf("eu-west-1%c", 'a'+i)).Replace(script)
}

// startBroker copies the settings to a machine, runs the guide's commands there, and does what yarder.service has systemd do.
func (s *site) startBroker(i int, commands string) *servers.Process {
	t := s.t
	root := t.TempDir()
	etc := filepath.Join(root, "etc")
	local := strings.NewReplacer("/etc/yarder", etc, "/var/lib/yarder", filepath.Join(root, "data"), "/opt/yarder", s.install,
		"0.0.0.0:9093", s.machines[i].kafka, "0.0.0.0:9480", s.machines[i].http)
	require.NoError(t, os.CopyFS(etc, os.DirFS(filepath.Join(s.dir, "etc"))))
	writeFile(t, filepath.Join(etc, "yarder.yaml"), local.Replace(read(t, filepath.Join(etc, "yarder.yaml"))))
	s.run(local.Replace(forMachine(i, commands)))

	unit := local.Replace(read(t, filepath.Join(servers.Root(), "deploy", "yarder.service")))
	setting := func(name string) string {
		match := regexp.MustCompile(`(?m)^` + name + `=-?(.*)$`).FindStringSubmatch(unit)
		require.NotNil(t, match, "yarder.service has no %s", name)
		return match[1]
	}
	args := strings.Fields(setting("ExecStart"))
	cmd := exec.Command(args[0], args[1:]...)
	variables := strings.Fields(setting("Environment") + "\n" + read(t, setting("EnvironmentFile")))
	cmd.Env = slices.Concat(servers.YarderCommand().Env, variables)
	return startProcess(t, cmd)
}

func (s *site) startPrometheus() (address string) {
	address = freeAddress()
	cmd := exec.Command(rig.Program(s.t, "prometheus"),
		"--config.file=prometheus.yml", "--web.listen-address="+address, "--storage.tsdb.path="+s.t.TempDir())
	cmd.Dir = s.dir
	cmd.Env = servers.Environment()
	startProcess(s.t, cmd)
	return address
}

// awaitValue waits until a query has one result, with this value.
func awaitValue(t *testing.T, prometheus, query, want string) {
	rig.Eventually(t, func(c *assert.CollectT) {
		_, body, err := servers.Get(t.Context(), prometheus, "/api/v1/query?query="+url.QueryEscape(query))
		require.NoError(c, err)
		var answer struct {
			Data struct{ Result []struct{ Value [2]any } }
		}
		require.NoError(c, json.Unmarshal([]byte(body), &answer))
		require.Len(c, answer.Data.Result, 1, query)
		assert.Equal(c, want, answer.Data.Result[0].Value[1], query)
	})
}
