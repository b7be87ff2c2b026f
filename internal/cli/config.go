package cli

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/yarder-project/yarder/internal/tools/configfile"
)

const configFlag = "config"

// addConfigFlag gives --config to each command that has flags to set.
func addConfigFlag(cmd *cobra.Command) {
	if cmd.HasFlags() {
		cmd.Flags().String(configFlag, "", "a YAML `file` whose keys are flags' names; flags and YARDER_ variables win over it")
		_ = cmd.MarkFlagFilename(configFlag, "yaml", "yml") // It fails only for a flag that is not defined.
	}
	for _, child := range cmd.Commands() {
		addConfigFlag(child)
	}
}

// configure completes a command's flags, and warns of whatever was given and has no effect. args is the whole command line.
func configure(cmd *cobra.Command, args []string) error {
	if cmd.Flags().Lookup(configFlag) == nil {
		return nil
	}
	err := fillFlags(cmd)
	log := warningLog(cmd)
	warnOfUnknownVariables(cmd, log)
	for _, flag := range overriddenFlags(cmd, args) {
		if !isSetting(flag) {
			return fmt.Errorf("--%s takes one value, and is given several", flag.Name)
		}
		// A setting is not refused, because scripts put a flag after their defaults to override one.
		log.Warn("a flag that takes one value is given several, and only the last counts", "flag", "--"+flag.Name)
	}
	return err
}

// fillFlags sets flags from the environment and then from --config. Each source sets only those that are still unset,
// so a list comes whole from one of them.
func fillFlags(cmd *cobra.Command) error {
	if err := fromEnvironment(cmd); err != nil {
		return err
	}
	path := cmd.Flags().Lookup(configFlag).Value.String()
	if path == "" {
		return nil
	}
	settings, err := configfile.Load(path)
	if err != nil {
		return fmt.Errorf("--config: %w", err)
	}

	known := settingNames(cmd)
	var mistakes []error
	for _, setting := range settings {
		if err := applySetting(cmd, setting, known); err != nil {
			mistakes = append(mistakes, fmt.Errorf("%s: line %d: %w", path, setting.Line, err))
		}
	}
	return errors.Join(mistakes...)
}

func applySetting(cmd *cobra.Command, setting configfile.Setting, known []string) error {
	flag := flagOfSetting(cmd, setting.Key)
	switch {
	case setting.Key == configFlag:
		return errors.New("one file cannot name another with config")
	case flag != nil && !isSetting(flag):
		return fmt.Errorf("%s can be given only on the command line", setting.Key)
	case !slices.Contains(known, setting.Key):
		return fmt.Errorf("%s is not a setting of '%s'; the nearest is %s", setting.Key, cmd.CommandPath(), nearest(setting.Key, known))
	case flag == nil:
		// It is for another command that shares the file.
		return nil
	case setting.IsList && !repeats(flag) && len(setting.Values) != 1:
		return fmt.Errorf("%s takes one value, and not a list", setting.Key)
	case flag.Changed:
		return nil
	}
	if err := setFlag(cmd.Flags(), flag, setting.Values...); err != nil {
		return fmt.Errorf("%s: %w", setting.Key, err)
	}
	return nil
}

// settingNames returns the names that a file or a variable may have when cmd runs.
//
// Other commands pass over the settings of the broker and of a connection, so that one file serves many commands. The broker
// itself knows only its own: "tls" in its file is a mistake, although a client has such a flag.
func settingNames(cmd *cobra.Command) (names []string) {
	add := func(flag *pflag.Flag) {
		if isSetting(flag) && flag.Name != configFlag {
			names = append(names, settingName(flag))
		}
	}
	cmd.Flags().VisitAll(add)
	if cmd.Name() != "serve" {
		serveCommand().Flags().VisitAll(add)
		client := pflag.NewFlagSet("", pflag.ContinueOnError)
		new(clientFlags).define(client)
		client.VisitAll(add)
	}
	return names
}

// settingName returns the name that a flag has in a variable or a file.
func settingName(flag *pflag.Flag) string {
	if alias := flag.Annotations[settingAlias]; len(alias) > 0 {
		return alias[0]
	}
	return flag.Name
}

// flagOfSetting returns the flag that a file's key names, or nil.
func flagOfSetting(cmd *cobra.Command, key string) *pflag.Flag {
	found := cmd.Flags().Lookup(key)
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if slices.Contains(flag.Annotations[settingAlias], key) {
			found = flag
		}
	})
	return found
}

// isSetting reports whether a variable or a file may set a flag.
func isSetting(flag *pflag.Flag) bool {
	_, only := flag.Annotations[commandLineOnly]
	return !only && flag.Name != "help"
}

// nearest returns the name that was most likely meant.
func nearest(wrong string, names []string) string {
	wrong = strings.NewReplacer("_", "-", ".", "-", " ", "-").Replace(strings.ToLower(wrong))
	distance := func(name string) int {
		edits := levenshtein.ComputeDistance(wrong, name)
		// A name that lacks a word or has one too many, as "partitions" does for "default-partitions", counts as two slips.
		if hasWords(name, wrong) || hasWords(wrong, name) {
			return min(edits, 2)
		}
		return edits
	}
	return slices.MinFunc(names, func(a, b string) int { return cmp.Compare(distance(a), distance(b)) })
}

func hasWords(name, words string) bool { return strings.Contains("-"+name+"-", "-"+words+"-") }

func repeats(flag *pflag.Flag) bool {
	_, isSlice := flag.Value.(pflag.SliceValue)
	return isSlice
}

// setFlag does what giving the flag once for each value would. Unlike pflag's errors, its own do not repeat the value.
func setFlag(flags *pflag.FlagSet, flag *pflag.Flag, values ...string) error {
	if list, isSlice := flag.Value.(pflag.SliceValue); isSlice && len(values) == 0 {
		flag.Changed = true
		return list.Replace(nil)
	}
	for _, value := range values {
		err := flags.Set(flag.Name, value)
		switch {
		case err == nil:
			continue
		case flag.Value.Type() == "bool":
			return errors.New("it must be true or false")
		case errors.Is(err, strconv.ErrRange):
			return errors.New("the number is out of range")
		case errors.Is(err, strconv.ErrSyntax):
			return errors.New("it must be a plain number, such as 1000")
		}
		return cmp.Or(errors.Unwrap(err), err)
	}
	return nil
}

// overriddenFlags returns the flags that take one value and were given different ones.
func overriddenFlags(cmd *cobra.Command, args []string) (overridden []*pflag.Flag) {
	given := map[string][]string{}
	note := func(flag *pflag.Flag, value string) error {
		if !repeats(flag) && !slices.Contains(given[flag.Name], value) {
			given[flag.Name] = append(given[flag.Name], value)
		}
		return nil
	}
	again := pflag.NewFlagSet("", pflag.ContinueOnError)
	again.AddFlagSet(cmd.Flags())
	_ = again.ParseAll(args, note) // It sets nothing, and these arguments have been parsed once without an error.

	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if len(given[flag.Name]) > 1 {
			overridden = append(overridden, flag)
		}
	})
	return overridden
}

// warningLog returns a logger in the form that the command's own log has.
func warningLog(cmd *cobra.Command) *slog.Logger {
	format := cmd.Flags().Lookup("log-format")
	if format == nil {
		return newConsole(cmd.OutOrStdout(), cmd.ErrOrStderr()).log()
	}
	return newLogger(cmd.ErrOrStderr(), format.Value.String(), cmd.Flags().Lookup("log-level").Value.String())
}
