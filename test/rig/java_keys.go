package rig

import (
	"crypto/x509"
	"encoding/pem"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"software.sslmate.com/src/go-pkcs12"
)

const storePassword = "changeit"

// JavaKeys is a self-signed certificate for 127.0.0.1, named CN=tester, with its key.
// It is kept in a key store and a trust store of each kind that Kafka reads: keys.KIND and trust.KIND.
type JavaKeys struct{ dir string }

// NewJavaKeys makes a new identity.
func NewJavaKeys(t testing.TB) *JavaKeys {
	t.Helper()
	k := &JavaKeys{dir: t.TempDir()}
	k.keytool(t, "-genkeypair -keyalg EC -dname CN=tester -ext san=ip:127.0.0.1 -keystore keys.PKCS12")
	k.writePEM(t)
	k.keytool(t, "-importkeystore -srckeystore keys.PKCS12 -srcstorepass "+storePassword+" -destkeystore keys.JKS -deststoretype JKS")
	for _, kind := range []string{"PKCS12", "JKS"} {
		k.keytool(t, "-importcert -file trust.PEM -storetype "+kind+" -keystore trust."+kind)
	}
	return k
}

func (k *JavaKeys) keytool(t testing.TB, line string) {
	args := strings.Fields("-J-XX:TieredStopAtLevel=1 -noprompt -storepass " + storePassword + " " + line)
	cmd := exec.Command("keytool", args...)
	cmd.Dir = k.dir
	Output(t, 0, cmd)
}

// writePEM converts keys.PKCS12 to keys.PEM and trust.PEM.
func (k *JavaKeys) writePEM(t testing.TB) {
	data, err := os.ReadFile(filepath.Join(k.dir, "keys.PKCS12"))
	require.NoError(t, err)
	key, certificate, err := pkcs12.Decode(data, storePassword)
	require.NoError(t, err)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(t, err)

	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})
	certificatePEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})
	require.NoError(t, os.WriteFile(filepath.Join(k.dir, "trust.PEM"), certificatePEM, 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(k.dir, "keys.PEM"), append(keyPEM, certificatePEM...), 0o600))
}

// Settings returns Kafka's settings to present and to trust the identity, with stores of a kind: PKCS12, JKS or PEM.
func (k *JavaKeys) Settings(kind string) map[string]string {
	settings := map[string]string{}
	for store, name := range map[string]string{"keystore": "keys.", "truststore": "trust."} {
		settings["ssl."+store+".type"] = kind
		settings["ssl."+store+".location"] = filepath.Join(k.dir, name+kind)
		if kind != "PEM" {
			settings["ssl."+store+".password"] = storePassword
		}
	}
	return settings
}
