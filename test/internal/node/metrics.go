package node

import (
	"bufio"
	"fmt"
	"net/http"
	"strconv"
	"strings"
)

// MetricsAddress is where tests have cri-shim serve its metrics.
const MetricsAddress = "127.0.0.1:9900"

// Metric returns the value of a series, spelled as in the exposition format.
func Metric(series string) (float64, error) {
	resp, err := http.Get("http://" + MetricsAddress + "/metrics")
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	for lines := bufio.NewScanner(resp.Body); lines.Scan(); {
		if value, ok := strings.CutPrefix(lines.Text(), series+" "); ok {
			return strconv.ParseFloat(value, 64)
		}
	}
	return 0, fmt.Errorf("there is no series %s", series)
}
