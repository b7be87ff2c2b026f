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

// StartCeph runs a Ceph monitor, an OSD and the RADOS gateway, with their files in dir.
func StartCeph(ctx context.Context, dir string) (_ *S3, err error) {
	if _, err := Find("radosgw", "install the packages radosgw, ceph-mon and ceph-osd"); err != nil {
		return nil, err
	}
	port, monitor, cluster, osd := FreePort(), fmt.Sprintf("v2:127.0.0.1:%d", FreePort()), uuid(), uuid()
	conf := []string{"[global]", "fsid=" + cluster, "mon_host=" + monitor, fmt.Sprint("rgw_frontends=beast endpoint=127.0.0.1:", port)}
	for setting, name := range map[string]string{"mon_data": "mon", "osd_data": "osd", "rgw_data": "rgw", "run_dir": "run", "crash_dir": "run"} {
		conf = append(conf, setting+"="+filepath.Join(dir, name))
		if err := os.MkdirAll(filepath.Join(dir, name), 0o700); err != nil {
			return nil, err
		}
	}
	conf = append(conf, "admin_socket="+dir+"/run/$pid.asok", "log_file="+dir+"/$name.log", "mon_cluster_log_file="+dir+"/cluster.log")
	confPath := filepath.Join(dir, "ceph.conf")
	if err := os.WriteFile(confPath, []byte(strings.Join(append(conf, cephSettings...), "\n")+"\n"), 0o600); err != nil {
		return nil, err
	}

	var daemons []*Process
	server := newS3(fmt.Sprintf("http://127.0.0.1:%d", port), func() {
		for _, daemon := range daemons {
			daemon.Kill()
		}
	})
	defer func() {
		if err != nil {
			server.Stop()
		}
	}()
	command := func(ctx context.Context, line string) *exec.Cmd {
		words := strings.Fields(line)
		cmd := exec.CommandContext(ctx, words[0], words[1:]...)
		cmd.Dir, cmd.Env = dir, Environment("CEPH_CONF="+confPath)
		return cmd
	}
	for _, line := range []string{
		"monmaptool --create --addv a [" + monitor + "] --fsid " + cluster + " monmap",
		"ceph-mon --mkfs -i a --monmap monmap",
		"ceph-mon -f -i a",
		"ceph --connect-timeout 60 osd new " + osd,
		"ceph-osd -i 0 --mkfs --osd-uuid " + osd,
		"ceph-osd -f -i 0",
		"radosgw -f -n client.rgw",
	} {
		if !strings.Contains(line, " -f ") {
			if err := run(command(ctx, line)); err != nil {
				return nil, err
			}
			continue
		}
		daemon, err := Start(command(context.WithoutCancel(ctx), line), filepath.Join(dir, "daemons.out"))
		if err != nil {
			return nil, err
		}
		daemons = append(daemons, daemon)
	}
	gateway := daemons[len(daemons)-1]
	if err := gateway.await(ctx, server.answers); err != nil {
		return nil, err
	}
	if err := run(command(ctx, "radosgw-admin user create --uid test --display-name test --access-key "+AccessKey+" --secret-key "+SecretKey)); err != nil {
		return nil, err
	}
	return server, gateway.await(ctx, server.writable)
}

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
