package cli

import (
	"fmt"

	"github.com/spf13/pflag"

	"github.com/yarder-project/yarder/internal/broker/catalog"
	"github.com/yarder-project/yarder/internal/tools/secretfile"
)

func catalogPasswordFlag(flags *pflag.FlagSet, into *string) {
	flags.StringVar(into, "catalog-password-file", "", "a `file` with the password for --catalog; read again for each new connection")
}

// databaseOf parses --catalog. The password in passwordFile, if one is named, replaces any other.
func databaseOf(url, passwordFile string) (*catalog.Database, error) {
	database, err := catalog.ParseDatabase(url)
	if err != nil {
		return nil, fmt.Errorf("--catalog: %w", err)
	}
	if passwordFile == "" {
		return database, nil
	}

	database.Password = func() (string, error) {
		password, err := secretfile.Load(passwordFile)
		if err != nil {
			return "", fmt.Errorf("--catalog-password-file: %w", err)
		}
		return password, nil
	}
	// A file that cannot be read is reported now, and not as a database that cannot be reached.
	_, err = database.Password()
	return database, err
}
