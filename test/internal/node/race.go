package node

import (
	"os"
	"path/filepath"
)

// raceReportPrefix starts the name of each process's report. The wrapper's own output goes to a container's log or nowhere.
const raceReportPrefix = "/var/log/race"

// collectRaceReports takes effect in each cri-shim that is built with the race detector: containerd
// hands its environment down to the wrapper. By default each would also sleep a second as it exits.
func collectRaceReports() error {
	return os.Setenv("GORACE", "atexit_sleep_ms=0 log_path="+raceReportPrefix)
}

// RaceReports returns all that the race detector has found on the node, or "".
func RaceReports() (string, error) {
	paths, err := filepath.Glob(raceReportPrefix + ".*")
	if err != nil {
		return "", err
	}
	var reports []byte
	for _, path := range paths {
		report, err := os.ReadFile(path)
		if err != nil {
			return "", err
		}
		reports = append(reports, report...)
	}
	return string(reports), nil
}
