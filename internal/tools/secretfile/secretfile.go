// Package secretfile reads a password or a token that is all that a file holds. No error repeats any of it.
package secretfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxBytes is the size of the largest secret. It leaves room for a token with many claims.
const MaxBytes = 64 << 10

// Load returns the secret in a file.
func Load(path string) (string, error) {
	file, err := os.Open(path)
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		// The path is left out, because it may be the secret itself, given by mistake in place of its file.
		return "", fmt.Errorf("the file cannot be opened: %w", pathErr.Err)
	}
	if err != nil {
		return "", err
	}
	defer file.Close()

	secret, err := Read(file)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return secret, nil
}

// Read returns the one line that r holds, without its line ending. Spaces are part of a secret.
func Read(r io.Reader) (string, error) {
	text := transform.NewReader(r, unicode.BOMOverride(transform.Nop))
	data, err := io.ReadAll(io.LimitReader(text, MaxBytes+1))
	if err != nil {
		return "", err
	}

	secret := strings.TrimRight(string(data), "\r\n")
	switch {
	case len(data) > MaxBytes:
		return "", errors.New("it is larger than the limit of 64 KiB")
	case secret == "":
		return "", errors.New("it is empty")
	case !utf8.ValidString(secret), strings.Contains(secret, "\x00"):
		return "", errors.New("it is not plain text in UTF-8")
	case strings.ContainsAny(secret, "\r\n"):
		return "", errors.New("it has several lines, and must hold the secret alone")
	}
	return secret, nil
}
