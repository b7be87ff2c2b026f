package servers

import (
	"context"
	"encoding/base64"
	"fmt"
	"os/exec"
	"path/filepath"
)

const azuriteVersion = "3.35.0"

// AzureAccount is the account that Azurite is given.
const AzureAccount = "yarder"

// AzureKey is the shared key of AzureAccount.
var AzureKey = base64.StdEncoding.EncodeToString([]byte(SecretKey))

// StartAzurite runs Azure's emulator with blobs in memory, and returns it and its URL. npm fetches it, once.
func StartAzurite(ctx context.Context, dir string) (*Process, string, error) {
	installed, err := Cached("azurite-"+azuriteVersion, func(dir string) error {
		npm, err := Find("npm", "install Node.js")
		if err != nil {
			return err
		}
		return run(exec.CommandContext(ctx, npm, "install", "--no-audit", "--no-fund", "--ignore-scripts",
			"--prefix", dir, "azurite@"+azuriteVersion))
	})
	if err != nil {
		return nil, "", err
	}

	port := FreePort()
	program := filepath.Join(installed, "node_modules", ".bin", "azurite-blob")
	cmd := exec.Command(program, "--blobHost", "127.0.0.1", "--blobPort", fmt.Sprint(port),
		"--inMemoryPersistence", "--disableTelemetry", "--disableProductStyleUrl", "--silent")
	cmd.Dir = dir
	cmd.Env = Environment("AZURITE_ACCOUNTS=" + AzureAccount + ":" + AzureKey)
	process, err := Start(cmd, filepath.Join(dir, "azurite.log"))
	if err != nil {
		return nil, "", err
	}

	address := loopback(port)
	err = process.await(ctx, func(ctx context.Context) error {
		_, _, err := Get(ctx, address, "/")
		return err
	})
	if err != nil {
		process.Kill()
	}
	return process, "http://" + address, err
}
