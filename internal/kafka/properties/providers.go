package properties

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// placeholder matches what Kafka's config providers replace: ${provider:key} or ${provider:path:key}.
var placeholder = regexp.MustCompile(`\$\{([^}]*?):(?:([^}]*?):)?([^}]*?)\}`)

const (
	providerPackage = "org.apache.kafka.common.config.provider."

	envProvider  = providerPackage + "EnvVarConfigProvider"
	fileProvider = providerPackage + "FileConfigProvider"
	dirProvider  = providerPackage + "DirectoryConfigProvider"
)

// usualProviders serve where a file does not declare a provider, since that may be done on the broker's command line.
var usualProviders = map[string]string{"env": envProvider, "file": fileProvider, "dir": dirProvider}

// resolve replaces the placeholders in a value.
func (f File) resolve(value string) (string, error) {
	var firstErr error
	resolved := placeholder.ReplaceAllStringFunc(value, func(text string) string {
		match := placeholder.FindStringSubmatch(text)
		name := match[1]
		class := cmp.Or(strings.TrimSpace(f["config.providers."+name+".class"]), usualProviders[name])
		if class == "" {
			// Kafka, too, leaves a placeholder with an unknown provider as it is.
			return text
		}

		provided, err := provide(class, match[2], match[3])
		firstErr = cmp.Or(firstErr, err)
		return provided
	})
	return resolved, firstErr
}

// provide returns the value that one of Kafka's config providers would.
func provide(class, path, key string) (string, error) {
	switch class {
	case envProvider:
		value, ok := os.LookupEnv(key)
		if !ok {
			return "", fmt.Errorf("it needs the environment variable %s, which is not set", key)
		}
		return value, nil

	case fileProvider:
		file, err := LoadUTF8(path)
		if err != nil {
			return "", err
		}
		value, ok := file[key]
		if !ok {
			return "", fmt.Errorf("it needs the key %s in %s, which has none", key, path)
		}
		return value, nil

	case dirProvider:
		data, err := readFile(filepath.Join(path, key))
		return string(data), err
	}
	return "", fmt.Errorf("it needs the provider %s, and only Kafka's own for the environment, files and directories are known here", class)
}
