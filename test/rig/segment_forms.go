package rig

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Forms returns the plugin's settings for each form that a segment can be stored in.
func Forms(t testing.TB) map[string]map[string]string {
	t.Helper()
	compressed := map[string]string{"compression.enabled": "true"}
	encrypted := Merge(KeyPair(t, "k1"), map[string]string{
		"encryption.enabled":     "true",
		"encryption.key.pair.id": "k1",
		"encryption.key.pairs":   "k1",
	})
	return map[string]map[string]string{
		"plain":                    {},
		"compressed":               compressed,
		"encrypted":                encrypted,
		"compressed and encrypted": Merge(compressed, encrypted),
	}
}

// KeyPair writes a new RSA key pair, and returns the settings that name its files.
func KeyPair(t testing.TB, id string) map[string]string {
	t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)
	public, err := x509.MarshalPKIXPublicKey(&key.PublicKey)
	require.NoError(t, err)

	blocks := map[string]*pem.Block{
		"private": {Type: "PRIVATE KEY", Bytes: private},
		"public":  {Type: "PUBLIC KEY", Bytes: public},
	}
	settings := map[string]string{}
	for half, block := range blocks {
		path := filepath.Join(t.TempDir(), half+".pem")
		require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(block), 0o600))
		settings["encryption.key.pairs."+id+"."+half+".key.file"] = path
	}
	return settings
}
