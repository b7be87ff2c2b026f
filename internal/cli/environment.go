package cli

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const variablePrefix = "YARDER_"

func variableOf(flag string) string {
	return variablePrefix + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// fromEnvironment gives each flag that was not set the value of YARDER_ITS_NAME.
func fromEnvironment(cmd *cobra.Command) (err error) {
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		name := variableOf(settingName(f))
		value, ok := os.LookupEnv(name)
		if !ok || f.Changed || !isSetting(f) || isSetByKubernetes(name) {
			return
		}
		// An empty variable counts as unset, except that an empty YARDER_HTTP turns the HTTP listener off.
		if value == "" && f.Name != "http" {
			return
		}
		if setErr := setFlag(cmd.Flags(), f, value); setErr != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", name, setErr))
		}
	})
	return err
}

// serviceVariable matches the variables that Kubernetes gives a pod for each Service. Its group is the Service's name.
var serviceVariable = regexp.MustCompile(`^(\w+?)_(?:SERVICE_HOST|SERVICE_PORT(?:_\w+)?|PORT(?:_\d+_\w+)?)$`)

// isSetByKubernetes is true of YARDER_PORT, for one, if YARDER_SERVICE_HOST shows that there is a Service named yarder.
func isSetByKubernetes(name string) bool {
	match := serviceVariable.FindStringSubmatch(name)
	return match != nil && os.Getenv(match[1]+"_SERVICE_HOST") != ""
}

func warnOfUnknownVariables(cmd *cobra.Command, log *slog.Logger) {
	known := append(settingNames(cmd), configFlag)
	for _, entry := range slices.Sorted(slices.Values(os.Environ())) {
		name, _, _ := strings.Cut(entry, "=")
		rest, isOurs := strings.CutPrefix(name, variablePrefix)
		if !isOurs || isSetByKubernetes(name) {
			continue
		}
		if meant := variableOf(nearest(rest, known)); meant != name {
			log.Warn("a variable is not a setting of '"+cmd.CommandPath()+"', and is ignored", "variable", name, "nearest", meant)
		}
	}
}
