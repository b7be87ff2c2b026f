package release_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/yarder-project/yarder/test/rig"
	"github.com/yarder-project/yarder/test/servers"
)

var (
	alertsPath    = filepath.Join(servers.Root(), "deploy", "monitoring", "alerts.yml")
	dashboardPath = filepath.Join(servers.Root(), "deploy", "monitoring", "dashboard.json")
)

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

// promtool runs a command on a file that holds content as JSON, which is YAML too.
func promtool(t *testing.T, command string, content any) {
	t.Helper()
	tool := rig.Program(t, "promtool")
	data, err := json.Marshal(content)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "input.yml")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	output, err := exec.CommandContext(t.Context(), tool, command, "rules", path).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

type object = map[string]any

func TestEachAlertFiresInItsTroubleAndNoneInHealth(t *testing.T) {
	// Each series has its values in health, and those that must fire an alert. They are in promtool's notation,
	// for each minute of two hours.
	series := []struct{ name, healthy, alert, troubled string }{
		{"up", "1 0 1+0x120", "YarderUnreachable", "0+0x120"},
		{"yarder_build_info", "1+0x120", "", ""},
		{"process_start_time_seconds", "1+0x110 2+0x10", "YarderRestarting", "1+1x120"},
		{"yarder_store_failing", "0+0x115 1+0x5", "YarderStoreFailing", "1+0x120"},
		{"yarder_tier_partition_stalled", "0+0x120", "YarderTieringStalled", "1+0x120"},
		{"yarder_tier_partition_behind", "0+0x100 1+0x20", "YarderTieringBehind", "1+0x120"},
		{"yarder_tier_call_duration_seconds_count", "0+0x110 1+0x10", "YarderCallsFailing", "0+1x120"},
		{"yarder_ready", "1+0x119 0", "YarderNotReady", "0+0x120"},
		{"yarder_wal_backlog_age_seconds", "5+0x120", "YarderRecordsOnOneDisk", "0+60x120"},
		{"yarder_wal_max_bytes", "1000+0x120", "", ""},
		{"yarder_wal_backlog_bytes", "10+0x120", "YarderWALNearlyFull", "0+7x120"},
		{"yarder_damage_total", "0+0x120", "YarderDamage", "0+0x110 1+0x10"},
		{"yarder_journal_age_seconds", "10+0x120", "YarderJournalBehind", "0+60x120"},
		{"yarder_janitor_backlog_seconds", "600+0x120", "YarderJanitorBehind", "0+60x120"},
		{"yarder_janitor_failures_total", "0+0x110 1+0x10", "YarderJanitorFailing", "0+1x120"},
		{"yarder_catalog_failing", "0+0x119 1", "YarderCatalogFailing", "1+0x120"},
		{"yarder_catalog_transaction_duration_seconds_count", "0+100x120", "", ""},
		{"yarder_catalog_transaction_duration_seconds_sum", "0+1x115 216+100x4", "YarderCatalogSlow", "0+30x120"},
		{"yarder_upgrade_pending", "0+0x90 1+0x30", "YarderUpgradeUnfinished", "1+0x120"},
		{"yarder_throttled_seconds_total", "0+0x110 60+60x10", "YarderClientsThrottled", "0+60x120"},
		{"yarder_share_records_given_up_total", "0+0x60 1+0x60", "YarderShareRecordsGivenUp", "0+0x110 1+0x10"},
		{"yarder_table_behind_seconds", "600+0x120", "YarderTableBehind", "0+60x120"},
		{"yarder_table_missed_offsets_total", "0+0x60 1+0x60", "YarderTableMissedRecords", "0+0x110 1+0x10"},
		{"yarder_table_dead_letters_total", "0+0x60 1+0x60", "YarderTableDeadLetters", "0+0x110 1+0x10"},
		{"yarder_table_upkeep_failures_total", "0+0x110 1+0x10", "YarderTableUpkeepFailing", "0+1x120"},
		{"yarder_migration_state", "1+0x120", "", ""},
		{"yarder_migration_stray_offsets", "0+0x120", "YarderMigrationStrayWrites", "0+0x119 1"},
		{"yarder_migration_problems", "0+0x118 1 1", "YarderMigrationProblem", "0+0x110 1+0x10"},
		{"yarder_migration_lag_offsets", "9000-100x80 " + strings.Repeat("40 70 10 0 ", 10), "YarderMigrationBehind", "500+0x120"},
		{"yarder_migration_source_silent_seconds", "2+0x118 62 122", "YarderMigrationSourceSilent", "0+60x120"},
	}

	const labels = `{job="yarder",instance="a",outcome="failure",kind="append",state="following"}`

	// In each test one series is in trouble, and the others are healthy.
	var tests []object
	var covered []string
	for _, trouble := range series {
		var input, firing []object
		for _, s := range series {
			values := s.healthy
			if s == trouble && s.alert != "" {
				values = s.troubled
				firing = []object{{"labels": fmt.Sprintf("{alertname=%q}", s.alert), "value": 1}}
				covered = append(covered, s.alert)
			}
			input = append(input, object{"series": s.name + labels, "values": values})
		}
		tests = append(tests, object{"interval": "1m", "input_series": input, "promql_expr_test": []object{
			{"expr": `count by (alertname) (ALERTS{alertstate="firing"})`, "eval_time": "2h", "exp_samples": firing},
		}})
	}

	promtool(t, "test", object{"rule_files": []string{alertsPath}, "tests": tests})
	assert.Equal(t, len(covered), strings.Count(read(t, alertsPath), "- alert:"), "only these have a case: %s", covered)
}

func TestEachAlertSaysWhatToDo(t *testing.T) {
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert       string
				Annotations struct{ Summary, Action string }
			}
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(read(t, alertsPath)), &file))
	require.NotEmpty(t, file.Groups)
	for _, group := range file.Groups {
		for _, rule := range group.Rules {
			assert.NotEmpty(t, rule.Annotations.Summary, rule.Alert)
			assert.NotEmpty(t, rule.Annotations.Action, rule.Alert)
			for _, page := range regexp.MustCompile(`docs/\w+\.md`).FindAllString(rule.Annotations.Action, -1) {
				assert.FileExists(t, filepath.Join(servers.Root(), page), rule.Alert)
			}
		}
	}
}

func TestTheDashboardsQueriesParse(t *testing.T) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(read(t, dashboardPath)), &dashboard))
	var rules []object
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			query := strings.ReplaceAll(target.Expr, "$__rate_interval", "5m")
			rules = append(rules, object{"record": fmt.Sprint("query", len(rules)), "expr": query})
		}
	}
	require.NotEmpty(t, rules)
	promtool(t, "check", object{"groups": []object{{"name": "dashboard", "rules": rules}}})
}

func TestAlertsDashboardAndDocsNameOnlyMetricsThatExist(t *testing.T) {
	var source strings.Builder
	require.NoError(t, filepath.WalkDir(filepath.Join(servers.Root(), "internal"), func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
			source.WriteString(read(t, path))
		}
		return err
	}))

	metricName := regexp.MustCompile(`\b(yarder_[a-z_]+?)(_bucket|_count|_sum)?\b`)
	docs, err := filepath.Glob(filepath.Join(servers.Root(), "docs", "*.md"))
	require.NoError(t, err)
	for _, path := range slices.Concat(docs, []string{alertsPath, dashboardPath}) {
		// yarder_rack= looks like a metric's name, but is not one.
		text := strings.ReplaceAll(read(t, path), "yarder_rack=", "")
		for _, match := range metricName.FindAllStringSubmatch(text, -1) {
			assert.True(t, strings.Contains(source.String(), `"`+match[1]+`"`), "%s names %s", filepath.Base(path), match[0])
		}
	}
}
