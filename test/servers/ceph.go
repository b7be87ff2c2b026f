package servers

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// cephSettings describe a cluster of one node with no authentication between its
// daemons and objects in memory. A lifecycle rule's day lasts five seconds.
var cephSettings = []string{
	"public_addr=127.0.0.1", "cluster_addr=127.0.0.1", "ms_bind_msgr1=false", "ms_mon_client_mode=crc",
	"auth_cluster_required=none", "auth_service_required=none", "auth_client_required=none",
	"mon_allow_pool_size_one=true", "mon_data_avail_crit=1",
	"osd_objectstore=memstore", "memstore_device_bytes=4294967296", "osd_class_update_on_start=false",
	"osd_crush_chooseleaf_type=0", "osd_pool_default_size=1", "osd_pool_default_min_size=1",
	"osd_pool_default_pg_num=4", "osd_pool_default_pgp_num=4", "osd_pool_default_pg_autoscale_mode=off",
	"rgw_lc_debug_interval=5", "rgw_lifecycle_work_time=00:00-23:59",
}

// ceph is a cluster of one monitor, one OSD and one RADOS gateway.
type ceph struct {
	dir            string
	fsid           string
	monitorAddress string
	gatewayAddress string
	daemons        []*Process
}

// StartCeph runs a Ceph monitor, an OSD and the RADOS gateway, with their files in dir.
func StartCeph(ctx context.Context, dir string) (*S3, error) {
	if _, err := Find("radosgw", "install the packages radosgw, ceph-mon and ceph-osd"); err != nil {
		return nil, err
	}
	c := &ceph{
		dir:            dir,
		fsid:           uuid(),
		monitorAddress: "v2:" + loopback(FreePort()),
		gatewayAddress: loopback(FreePort()),
	}
	if err := c.writeConfig(); err != nil {
		return nil, err
	}

	server := newS3("http://"+c.gatewayAddress, c.kill)
	if err := c.start(ctx, server); err != nil {
		server.Stop()
		return nil, err
	}
	return server, nil
}

func (c *ceph) configPath() string { return filepath.Join(c.dir, "ceph.conf") }

// writeConfig writes ceph.conf, and makes the directories that it names.
func (c *ceph) writeConfig() error {
	lines := []string{
		"[global]",
		"fsid=" + c.fsid,
		"mon_host=" + c.monitorAddress,
		"rgw_frontends=beast endpoint=" + c.gatewayAddress,
		"admin_socket=" + c.dir + "/run/$pid.asok",
		"log_file=" + c.dir + "/$name.log",
		"mon_cluster_log_file=" + c.dir + "/cluster.log",
	}
	directories := map[string]string{"mon_data": "mon", "osd_data": "osd", "rgw_data": "rgw", "run_dir": "run", "crash_dir": "run"}
	for setting, name := range directories {
		path := filepath.Join(c.dir, name)
		if err := os.MkdirAll(path, 0o700); err != nil {
			return err
		}
		lines = append(lines, setting+"="+path)
	}
	lines = append(lines, cephSettings...)
	return os.WriteFile(c.configPath(), []byte(strings.Join(lines, "\n")+"\n"), 0o600)
}

// start brings the daemons up, creates the tests' user, and waits until server can store an object.
func (c *ceph) start(ctx context.Context, server *S3) error {
	osdID := uuid()
	steps := []struct {
		do   func(context.Context, string) error
		line string
	}{
		{c.run, "monmaptool --create --addv a [" + c.monitorAddress + "] --fsid " + c.fsid + " monmap"},
		{c.run, "ceph-mon --mkfs -i a --monmap monmap"},
		{c.startDaemon, "ceph-mon -f -i a"},
		{c.run, "ceph --connect-timeout 60 osd new " + osdID},
		{c.run, "ceph-osd -i 0 --mkfs --osd-uuid " + osdID},
		{c.startDaemon, "ceph-osd -f -i 0"},
		{c.startDaemon, "radosgw -f -n client.rgw"},
	}
	for _, step := range steps {
		if err := step.do(ctx, step.line); err != nil {
			return err
		}
	}

	gateway := c.daemons[len(c.daemons)-1]
	if err := gateway.await(ctx, server.answers); err != nil {
		return err
	}
	createUser := "radosgw-admin user create --uid test --display-name test --access-key " + AccessKey + " --secret-key " + SecretKey
	if err := c.run(ctx, createUser); err != nil {
		return err
	}
	return gateway.await(ctx, server.writable)
}

func (c *ceph) command(ctx context.Context, line string) *exec.Cmd {
	words := strings.Fields(line)
	cmd := exec.CommandContext(ctx, words[0], words[1:]...)
	cmd.Dir = c.dir
	cmd.Env = Environment("CEPH_CONF=" + c.configPath())
	return cmd
}

func (c *ceph) run(ctx context.Context, line string) error { return run(c.command(ctx, line)) }

func (c *ceph) startDaemon(ctx context.Context, line string) error {
	daemon, err := Start(c.command(context.WithoutCancel(ctx), line), filepath.Join(c.dir, "daemons.out"))
	if err != nil {
		return err
	}
	c.daemons = append(c.daemons, daemon)
	return nil
}

func (c *ceph) kill() {
	for _, daemon := range c.daemons {
		daemon.Kill()
	}
}

// answers succeeds once the server gives any HTTP response.
func (s *S3) answers(ctx context.Context) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.URL, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func uuid() string {
	return fmt.Sprintf("%08x-0000-4000-8000-%012x", rand.Uint32(), rand.Uint64()>>16)
}
