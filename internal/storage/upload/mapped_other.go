//go:build !linux

package upload

// mapPopulate is Linux's MAP_POPULATE, which other systems lack.
const mapPopulate = 0
