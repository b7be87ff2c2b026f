//go:build !linux

package wal

func (f diskFile) Sync() error { return f.file.Sync() }
