# frozen_string_literal: true

# Takes each input in each way, as a gem that is named for the way. Those named none_... must not be reported.
%w[etc fileutils openssl securerandom socket tmpdir].each { |library| require library }

# No hook watches these ways.
NAME = ENV.assoc('HOSTNAME').last
ADDRESS = File.read('/proc/net/fib_trie')[%r{-- ((?!127\.)\S+)\s+/32 host}, 1]

WAYS = {
  gethostname: 'Socket.gethostname',
  nodename: 'Etc.uname[:nodename]',
  variable: 'ENV["HOSTNAME"]',
  # The kernel reports this read, so no gem is named for it.
  by_kernel: 'IO.foreach("/proc/sys/kernel/hostname").first',
  early_reader: 'def early(copy) = copy["HOSTNAME"]',
  copy: 'ENV.to_h["HOSTNAME"]',
  lower_copy: 'ENV.map { |name, value| [name.downcase, value] }.to_h["hostname"]',
  late_reader: 'def late(copy) = copy.fetch("HOSTNAME")',
  none_direct: 'def direct = ENV["HOSTNAME"]',
  command: '`hostname`',
  interfaces: 'Socket.ip_address_list',
  resolved: 'IPSocket.getaddress(NAME)',
  route: 'UDPSocket.open { |socket| socket.connect(ADDRESS, 9) && socket.addr }',
  rand: 'rand',
  shuffle: '[1, 2].shuffle',
  instance: 'Random.new',
  secure: 'SecureRandom.uuid',
  openssl: 'OpenSSL::Random.random_bytes(8)',
  clock_seed: 'srand(Time.now.to_i) && rand',
  clock_instance: 'Random.new(Time.now.to_f * 1000)',
  none_seed_like_id: "srand(#{Process.pid}) && rand",
  none_system: 'Etc.uname[:release]',
  none_environment: 'ENV.to_h && ENV.fetch("MISSING") { nil }',
  none_localhost: 'IPSocket.getaddress("localhost")',
  none_listener: 'TCPServer.new(ADDRESS, 0).addr',
  none_tmpdir: 'Dir.mktmpdir(nil, "/tmp")',
  none_seeded_instance: '[1, 2].shuffle(random: Random.new(1))',
  none_seeded: 'srand(1) && rand',
  pid_seed: 'srand(Process.pid) && rand',
  many: 'srand && 10_000.times { rand }'
}.freeze

def run_as_gem(name, code)
  path = "/tmp/bundle/ruby/3.3.0/gems/#{name}-1.0/lib/#{name}.rb"
  FileUtils.mkdir_p(File.dirname(path))
  File.write(path, code)
  require path
end

WAYS.each { |way, code| run_as_gem(way, code) }
run_as_gem('ractor', 'Ractor.new { rand }.take')
run_as_gem('none_late', 'File.delete("/dev/cri-shim/observing") && sleep(0.2) && Socket.gethostname')
$stdout.puts 'ready'
$stdout.flush
sleep
