package known

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyALogsOwnNameShowsThatItIsNotReadBack(t *testing.T) {
	for _, path := range []string{"/var/log/access.log", "/var/log/nginx/error.log", "/var/log/tomcat10/catalina.out", "/app/logs/gc.log.1"} {
		require.Equal(t, Log, UseOf(path), path)
	}
	for _, path := range []string{"/var/log/orders.log", "/var/log/app/journal", "/var/log/mysql/binlog.000001", "/app/logs/events.log"} {
		require.Empty(t, UseOf(path), path)
	}
}
