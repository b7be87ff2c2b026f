package servers

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// StartSeaweed runs SeaweedFS with its data in dir, whose path must be short enough for a socket.
func StartSeaweed(ctx context.Context, dir string) (*S3, error) {
	weed, err := Find("weed", "run `make tools`, or put SeaweedFS on PATH")
	if err != nil {
		return nil, err
	}

	identities := fmt.Sprintf(`{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List", "Tagging"],
		"credentials": [{"accessKey": %q, "secretKey": %q}]}]}`, AccessKey, SecretKey)
	if err := os.WriteFile(filepath.Join(dir, "s3.json"), []byte(identities), 0o600); err != nil {
		return nil, err
	}

	port := FreePort()
	cmd := exec.Command(weed, "-logdir=.", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1",
		"-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=4096",
		"-volume.max=2000", "-volume.preStopSeconds=0", "-volume.minFreeSpace=100MiB",
		"-filer", "-filer.localSocket="+filepath.Join(dir, "filer.sock"),
		"-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket="+filepath.Join(dir, "s3.sock"),
		fmt.Sprint("-s3.port=", port))
	otherPorts := []string{
		"master.port", "master.port.grpc", "volume.port", "volume.port.grpc", "filer.port", "filer.port.grpc", "s3.port.grpc",
	}
	for _, flag := range otherPorts {
		cmd.Args = append(cmd.Args, fmt.Sprintf("-%s=%d", flag, FreePort()))
	}
	cmd.Dir = dir
	// By default, each new bucket would get seven volumes.
	cmd.Env = Environment("WEED_MASTER_VOLUME_GROWTH_COPY_1=1")
	process, err := Start(cmd, filepath.Join(dir, "weed.out"))
	if err != nil {
		return nil, err
	}

	server := newS3("http://"+loopback(port), process.Kill)
	if err := process.await(ctx, server.writable); err != nil {
		server.Stop()
		return nil, err
	}
	return server, nil
}
