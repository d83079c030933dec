# frozen_string_literal: true

# Answers each connection with values from every generator, and with its environment. SEED, if set, seeds them.
# CHILD_FOR_EACH, if set, gives each generator a child process that uses no other.
require 'json'
require 'openssl'
require 'socket'

PORT = 9000
COUNT = 1000
CARDS = (1..30).to_a.freeze

GENERATORS = {
  'rand' => -> { rand },
  'Kernel.rand' => -> { Kernel.rand },
  'Random.rand' => -> { Random.rand },
  'Random.bytes' => -> { Random.bytes(16).unpack1('H*') },
  'Random.random_number' => -> { Random.random_number },
  'shuffle' => -> { CARDS.shuffle },
  'shuffle!' => -> { CARDS.dup.shuffle! },
  'sample' => -> { CARDS.sample(20) },
  'OpenSSL' => -> { OpenSSL::Random.random_bytes(16).unpack1('H*') }
}.freeze

def prepare
  srand(Integer(ENV['SEED'])) if ENV.key?('SEED')
  # A library may use a seed for a while, and put the old one back.
  srand(srand(1))
  GENERATORS.each_value(&:call)
end

def draw(generate)
  Array.new(COUNT) { generate.call.to_s }
end

def environment
  ENV.map { |name, value| "#{name}=#{value}" }
end

# Returns a socket to a child that answers each line with the block's result.
def start_child
  child, parent = UNIXSocket.pair
  fork do
    prepare
    parent.puts('ready')
    parent.puts(JSON.generate(yield)) while parent.gets
  end
  child.gets
  child
end

def ask(child)
  child.puts('draw')
  JSON.parse(child.gets)
end

$stdout.sync = true
ENV['CHANGED'] = 'by the program'
in_children = ENV.key?('CHILD_FOR_EACH') ? GENERATORS : GENERATORS.slice('rand')
children = in_children.transform_values { |generate| start_child { draw(generate) } }
children['environment'] = start_child { environment }
prepare
server = TCPServer.new(PORT)
puts 'ready'
loop do
  client = server.accept
  drawn = GENERATORS.transform_values { |generate| draw(generate) }
  drawn['environment'] = environment
  children.each { |name, child| drawn["child's #{name}"] = ask(child) }
  client.write(JSON.generate(drawn))
  client.close
end
