package servers

import (
	"context"
	"errors"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"time"
)

// BuildPlugin brings dist/ up to date.
func BuildPlugin() error { return run(exec.Command("make", "-C", Root(), "build")) }

// Tiering returns the settings of a broker that tiers promptly through the
// plugin in dist/. plugin holds its settings, without "rsm.config.".
func Tiering(plugin map[string]string) map[string]string {
	settings := map[string]string{
		"remote.log.storage.system.enable":                         "true",
		"remote.log.storage.manager.class.name":                    "io.yarder.kafka.RemoteStorageManager",
		"remote.log.storage.manager.class.path":                    filepath.Join(Root(), "dist", "*"),
		"remote.log.metadata.manager.listener.name":                "PLAINTEXT",
		"rlmm.config.remote.log.metadata.topic.replication.factor": "1",
		"rlmm.config.remote.log.metadata.topic.num.partitions":     "1",
		"remote.log.manager.task.interval.ms":                      "500",
		"log.retention.check.interval.ms":                          "500",
		"log.initial.task.delay.ms":                                "500",
		"log.segment.delete.delay.ms":                              "100",
	}
	for key, value := range plugin {
		settings["rsm.config."+key] = value
	}
	return settings
}

// AivenTiering is Tiering with Aiven's plugin, which has only its directory back end here.
func AivenTiering(ctx context.Context, plugin map[string]string) (map[string]string, error) {
	libs, err := AivenJars(ctx)
	if err != nil {
		return nil, err
	}
	settings := Tiering(plugin)
	settings["remote.log.storage.manager.class.name"] = "io.aiven.kafka.tieredstorage.RemoteStorageManager"
	settings["remote.log.storage.manager.class.path"] = filepath.Join(libs, "*")
	return settings, nil
}

// PluginSettings returns what the plugin needs to reach the bucket at endpoint.
func (b *Bucket) PluginSettings(endpoint string) map[string]string {
	return map[string]string{
		"storage.backend.class":                "io.aiven.kafka.tieredstorage.storage.s3.S3Storage",
		"storage.s3.bucket.name":               b.Name,
		"storage.s3.region":                    Region,
		"storage.s3.endpoint.url":              endpoint,
		"storage.s3.path.style.access.enabled": "true",
		"storage.aws.access.key.id":            AccessKey,
		"storage.aws.secret.access.key":        SecretKey,
	}
}

var daemonReady = regexp.MustCompile(`daemon ready .*\bpid=(\d+)`)

// Daemons returns the ids of the daemons that the plugin in this JVM has started, oldest first.
func (p *Process) Daemons() []int {
	var pids []int
	for _, match := range daemonReady.FindAllStringSubmatch(p.Log(), -1) {
		pid, _ := strconv.Atoi(match[1])
		pids = append(pids, pid)
	}
	return pids
}

// SignalDaemon sends a signal to the newest daemon.
func (p *Process) SignalDaemon(signal syscall.Signal) error {
	pids := p.Daemons()
	if len(pids) == 0 {
		return errors.New("the plugin has started no daemon")
	}
	return syscall.Kill(pids[len(pids)-1], signal)
}

// AwaitDaemons reports whether every daemon ends within patience.
func (p *Process) AwaitDaemons(patience time.Duration) bool {
	pids := p.Daemons()
	deadline := time.Now().Add(patience)
	for slices.ContainsFunc(pids, Alive) {
		if time.Now().After(deadline) {
			return false
		}
		time.Sleep(10 * time.Millisecond)
	}
	return true
}
