package servers

import (
	"os"
	"regexp"
	"slices"
	"strings"
)

// removedVariables matches the variables that configure a cloud SDK, Yarder, a proxy or every JVM.
var removedVariables = regexp.MustCompile(`^(AWS|AZURE|GOOGLE|GCE|CLOUDSDK|STORAGE|IDENTITY|MSI|YARDER)_|_PROXY$|^JAVA_TOOL_OPTIONS$`)

// noAmbientCredentials keeps the cloud SDKs from looking for credentials in files and at metadata services.
var noAmbientCredentials = []string{
	"AWS_EC2_METADATA_DISABLED=true",
	"AWS_CONFIG_FILE=" + os.DevNull,
	"AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
	"GOOGLE_APPLICATION_CREDENTIALS=" + os.DevNull,
	"GCE_METADATA_HOST=127.0.0.1:1",
	"AZURE_TOKEN_CREDENTIALS=EnvironmentCredential",
}

// Environment returns this process's environment without anything that could lead a cloud SDK to a real account,
// a metadata service or a proxy. The entries in more are added at the end.
func Environment(more ...string) []string {
	kept := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(strings.ToUpper(entry), "=")
		return removedVariables.MatchString(name)
	})
	return slices.Concat(kept, noAmbientCredentials, more)
}

// Isolate gives this process the environment that Environment returns.
func Isolate() {
	env := Environment()
	os.Clearenv()
	for _, entry := range env {
		name, value, _ := strings.Cut(entry, "=")
		// Setenv only refuses what could not have been in an environment.
		_ = os.Setenv(name, value)
	}
}
