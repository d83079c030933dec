# frozen_string_literal: true

require_relative 'environment'
require_relative 'marker'

module CriShimHook
  # What the hook knows about a default generator. Each Ractor has its own.
  class State
    def initialize
      @seen = Marker::FIRST_STAMP
      @seeded_by_pid = nil
      @own_seed = nil
    end

    if defined?(Ractor)
      def self.current
        Ractor.current[:cri_shim_hook] ||= new
      end
    else
      def self.current
        @current ||= new
      end
    end

    # Seeds the generator and updates ENV, if there has been a restore since the last call.
    def refresh
      return if Marker::BYTES.end_with?(@seen)

      # There is no lock, which a signal handler could not take. Instead the stamp counts as seen only
      # afterwards: another thread may repeat the work, but cannot skip it.
      stamp = Marker.stamp
      Random.__send__(:cri_shim_original_srand) unless seeded?
      Environment.apply_changes
      @seen = stamp
    end

    # Notes a call of srand. A library that uses a seed and then puts Ruby's own back has not seeded the generator.
    def record_srand(arguments, previous_seed)
      @own_seed = previous_seed unless seeded?
      chosen = !arguments.empty? && arguments.first != @own_seed
      @seeded_by_pid = chosen ? Process.pid : nil
    end

    private

    # A seed holds for one process: Ruby seeds a forked child anew.
    def seeded?
      @seeded_by_pid == Process.pid
    end
  end
end
