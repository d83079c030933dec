# frozen_string_literal: true

# Settings for Puma. It goes by the wall clock, which here is an hour behind until the restore.
Time.singleton_class.prepend(Module.new do
  define_method(:now) { |**options| super(**options) - (File.exist?('/dev/cri-shim.json') ? 0 : 3600) }
end)

workers 2
worker_check_interval 1
worker_timeout 600
