package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/aws/aws-sdk-go-v2/config"

	"github.com/yarder-project/yarder/internal/storage/store/credential"
)

func profileName(env config.EnvConfig) string { return cmp.Or(env.SharedConfigProfile, "default") }

func profileFiles(env config.EnvConfig) (credentialsFile, configFile string) {
	credentialsFile = cmp.Or(env.SharedCredentialsFile, config.DefaultSharedCredentialsFilename())
	configFile = cmp.Or(env.SharedConfigFile, config.DefaultSharedConfigFilename())
	return credentialsFile, configFile
}

// checkProfileFiles fails if a file is there and cannot be read. The SDK takes such a file for an empty one.
func checkProfileFiles(env config.EnvConfig) error {
	credentialsFile, configFile := profileFiles(env)
	for _, path := range []string{credentialsFile, configFile} {
		_, err := os.ReadFile(path)
		_, statErr := os.Stat(path)
		if err != nil && statErr == nil {
			return err
		}
	}
	return nil
}

// namesIdentity reports whether a profile holds keys or a way to get them. Left to itself,
// the SDK passes over a profile that does not and takes the instance's role.
func namesIdentity(profile config.SharedConfig) bool {
	return profile.Credentials.HasKeys() ||
		profile.RoleARN != "" ||
		profile.CredentialProcess != "" ||
		profile.WebIdentityTokenFile != "" ||
		profile.SSOSessionName != "" ||
		profile.SSOStartURL != ""
}

// profileHasIdentity applies namesIdentity to the profile in use.
func profileHasIdentity(ctx context.Context, env config.EnvConfig) (bool, error) {
	if err := checkProfileFiles(env); err != nil {
		return false, err
	}
	credentialsFile, configFile := profileFiles(env)
	profile, err := config.LoadSharedConfigProfile(ctx, profileName(env), func(o *config.LoadSharedConfigOptions) {
		o.CredentialsFiles = []string{credentialsFile}
		o.ConfigFiles = []string{configFile}
	})
	if _, missing := errors.AsType[config.SharedConfigProfileNotExistError](err); missing && env.SharedConfigProfile == "" {
		return false, nil
	}
	return namesIdentity(profile), err
}

// followProfile loads the profile again whenever one of its files changes, as when an agent writes new keys to it.
func followProfile(ctx context.Context, env config.EnvConfig, options []func(*config.LoadOptions) error) *credential.Reloader[*keyCache] {
	ctx = context.WithoutCancel(ctx)
	options = append(slices.Clone(options), config.WithSharedConfigProfile(profileName(env)))
	credentialsFile, configFile := profileFiles(env)
	readCredentials := credential.File(credentialsFile)
	readConfig := credential.File(configFile)
	return &credential.Reloader[*keyCache]{
		Read: func() ([]byte, error) {
			// Either file may be missing. loadProfile reports any trouble that matters.
			credentialsText, _ := readCredentials()
			configText, _ := readConfig()
			return slices.Concat(credentialsText, configText), nil
		},
		Build: func([]byte) (*keyCache, error) { return loadProfile(ctx, env, options) },
	}
}

func loadProfile(ctx context.Context, env config.EnvConfig, options []func(*config.LoadOptions) error) (*keyCache, error) {
	if err := checkProfileFiles(env); err != nil {
		return nil, err
	}
	cfg, err := config.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return nil, err
	}
	// This looks at what the SDK has read, since the files may have changed again by now.
	for _, source := range cfg.ConfigSources {
		if profile, ok := source.(config.SharedConfig); ok && namesIdentity(profile) {
			return cacheKeys(cfg.Credentials), nil
		}
	}
	return nil, fmt.Errorf("the profile %q holds no credentials", profileName(env))
}
