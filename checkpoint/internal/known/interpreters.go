package known

import (
	"slices"

	"github.com/cri-shim/cri-shim/internal/finding"
)

// The standard library of each of these runtimes passes every input on, and what it takes while it loads is the runtime's own.
// So only its exceptions have rows.
var interpreterRows = slices.Concat(pythonRows, nodeRows, rubyRows)

// In Python a caller is MODULE.FUNCTION, where a class's body goes by the class's name and a module's by <module>.
// A seed that a harmless caller gives to a global generator does not count as the program's choice.
var pythonRows = []Row{
	{Python, finding.Random, "cri_shim_hook.twister", Harmless, "It has the kernel seed a generator that a restore renews."},
	{Python, finding.Random, "cri_shim_hook", Passes, "These are the hook's wrappers."},
	{Python, finding.Hostname, "cri_shim_hook", Passes, "These are the hook's wrappers."},
	{Python, finding.Address, "cri_shim_hook", Passes, "These are the hook's wrappers."},

	{Python, finding.Random, "tempfile", Harmless, "It names a file, and tries another name if that one is taken."},
	{Python, finding.Random, "multiprocessing.connection.deliver_challenge", Harmless, "The challenge serves one handshake."},
	{Python, finding.Random, "multiprocessing.connection.answer_challenge", Harmless, "The challenge serves one handshake."},
	{Python, finding.Hostname, "platform.uname", Harmless, "The hook watches the name in its result, and empties its cache in a clone."},
	{Python, finding.Hostname, "platform.platform", Harmless, "It unpacks uname's result, and drops the name."},
	{Python, finding.Hostname, "platform.__getitem__", Harmless, "It unpacks uname's result to pick a field, and the hook has seen which."},
	{Python, finding.Hostname, "platform.__len__", Harmless, "It counts the fields of uname's result."},
	{Python, finding.Hostname, "sysconfig.get_platform", Harmless, "It unpacks uname's result, and drops the name."},
	{Python, finding.Address, "socket.getfqdn", Harmless, "It resolves the name only to learn a longer one."},
	{Python, finding.Address, "socket.__repr__", Harmless, "It describes a socket for a message."},
	{Python, finding.Hostname, "http.server.server_bind", Harmless, "It is CGI's SERVER_NAME, which a request's Host header overrides."},

	{Python, finding.Random, "numpy.random.<module>", Harmless, "It seeds the global generator, which a restore renews."},
	{Python, finding.Random, "numpy.random._pickle.<module>", Harmless, "It seeds the global generator, which a restore renews."},
	{Python, finding.Hostname, "numpy.core._add_newdocs_scalars", Harmless, "It unpacks uname's result, and drops the name."},
	{Python, finding.Hostname, "numpy._core._add_newdocs_scalars", Harmless, "It unpacks uname's result, and drops the name."},
	{Python, finding.Random, "bson.objectid._random_bytes", Refilled, "ObjectId keeps these five bytes, and reads them for each ID."},
	{Python, finding.Random, "bson.objectid.ObjectId", Harmless, "It starts the counter, and the five bytes beside it differ in each clone."},
	{Python, finding.Hostname, "gunicorn.config.__init__", Harmless, "It copies the environment only to execute itself again."},
	{Python, finding.Random, "gunicorn.util.seed", Harmless, "It seeds a worker's global generator from the kernel, and a restore renews that."},
	{Python, finding.Random, "gunicorn.arbiter.spawn_workers", Harmless, "It is the pause between two forks."},
	{Python, finding.Random, "gunicorn.workers.base.__init__", Harmless, "It spreads the restarts of one pod's workers."},
	{Python, finding.Random, "tornado.process._reseed_random", Harmless, "It seeds a worker's global generator from the kernel, and a restore renews that."},
	{Python, finding.Random, "uvicorn.server.limit_max_requests", Harmless, "It spreads the restarts of one pod's workers."},
	{Python, finding.Address, "werkzeug.serving.get_interface_ip", Harmless, "It logs where the server listens."},
	{Python, finding.Random, "billiard.process", Harmless, "It is the key with which one pod's processes trust each other, as in multiprocessing."},
	{Python, finding.Hostname, "kombu.utils.functional._M", Passes, "It memoizes a function for its caller, which is Celery."},
	{Python, finding.Random, "kombu.utils.uuid", Passes, "It makes an ID for its caller."},
	{Python, finding.Hostname, "supervisor.options", Harmless, "It only offers the name to its configuration, as %(host_node_name)s."},
}

// In Node a caller is PACKAGE/WHAT/FILE. WHAT is the function that was called, or for a buffer N-bytes, or above 16 many-bytes.
// A caller that is refilled with N bytes must keep what the function returns. One with many bytes must read the
// buffer's length before each use, and is a pool: whoever takes from it is named as well.
var nodeRows = []Row{
	{Node, finding.Random, "bson/5-bytes", Refilled, "From version 4 on, ObjectId keeps these bytes, and reads them for each ID."},
	{Node, finding.Random, "bson/16-bytes", Passes, "They are a UUID."},
	{Node, finding.Random, "bson/Math.random/lib/objectid.js", Harmless, bsonCounter},
	{Node, finding.Random, "bson/Math.random/lib/bson.cjs", Harmless, bsonCounter},
	{Node, finding.Random, "bson/Math.random/lib/bson.mjs", Harmless, bsonCounter},
	{Node, finding.Random, "bson/Math.random/lib/bson.node.mjs", Harmless, bsonCounter},
	{Node, finding.Random, "nanoid", Passes, "It makes an ID for its caller."},
	{Node, finding.Random, "nanoid/many-bytes", Refilled, "It is the pool for the next 128 IDs."},
	{Node, finding.Random, "uuid", Passes, "It makes an ID for its caller."},
	{Node, finding.Random, "uuid/many-bytes", Refilled, "It is the pool for the next 16 IDs."},

	{Node, finding.Address, "@npmcli/config", Harmless, "It lists the values that the option local-address may have."},
	{Node, finding.Address, "fastify/networkInterfaces/lib/server.js", Harmless, "It logs where the server listens."},
	{Node, finding.Random, "avvio/Math.random/lib/time-tree.js", Harmless, "It labels the steps of fastify's start."},
	{Node, finding.Random, "brace-expansion/Math.random", Harmless, "It makes placeholders that no pattern contains."},
	{Node, finding.Random, "glob/Math.random", Harmless, "It has a copy of brace-expansion."},
	{Node, finding.Random, "core-js/Math.random/internals", Harmless, "It makes property keys that no other code has."},
}

const bsonCounter = "It starts ObjectId's counter, and the five bytes beside it differ in each clone."

// In Ruby a caller is FEATURE.METHOD, where FEATURE is what require is given.
var rubyRows = []Row{
	{Ruby, finding.Random, "securerandom", Passes, "It is part of the standard library, and also a gem."},
	{Ruby, finding.Hostname, "bundler", Harmless, "It copies the environment only for its children."},
	{Ruby, finding.Hostname, "uri/rfc2396_parser", Harmless, "HOSTNAME is the name of one of its patterns."},
	{Ruby, finding.Hostname, "rubygems/vendor/uri", Harmless, "It is a copy of uri."},
	{Ruby, finding.Random, "tmpdir", Harmless, "It names a file, and tries another name if that one is taken."},
	{Ruby, finding.Address, "puma/binder.loopback_addresses", Harmless, "It keeps only the loopback addresses."},
	{Ruby, finding.Address, "puma/configuration.ipv6_interface_available?", Harmless, "It chooses between the wildcard addresses of IPv4 and IPv6."},
	{Ruby, finding.Random, "zeitwerk/loader/config.initialize", Harmless, "It tags a loader's lines in the log."},
	{Ruby, finding.Random, "active_support/notifications/instrumenter.unique_id", Harmless, "It pairs the start and the end of an event within a process."},
	{Ruby, finding.Random, "action_dispatch/middleware/request_id", Harmless, "The ID serves one request, such as a probe."},
	{Ruby, finding.Random, "sinatra/base.<class:Base>", Harmless, "It is the default key for session cookies, which a workload's pods have to share anyway."},
}
