# frozen_string_literal: true

require_relative 'environment'
require_relative 'marker'
require_relative 'observer'
require_relative 'seed'

module CriShimHook
  # What the hook knows about a default generator, and its observer. Each Ractor has its own.
  class State
    def initialize
      @seen = Marker::FIRST_STAMP
      @seeded_by_pid = nil
      @own_seed = nil
      @observer = Observer.new
      @watches_readers = false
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

    # Notes a restore since the last call. In a clone, it also seeds the generator and updates ENV.
    def refresh
      return if Marker::BYTES.end_with?(@seen)

      # There is no lock, which a signal handler could not take. Instead the stamp counts as seen only
      # afterwards: another thread may repeat the work, but cannot skip it.
      stamp = Marker.stamp
      @observer = nil
      unless stamp.start_with?(@seen.unpack1('a8').to_s)
        Random.__send__(:cri_shim_original_srand) unless seeded?
        Environment.apply_changes
      end
      @seen = stamp
    end

    def observing?
      @observer = nil if @observer && !@observer.wanted?
      !@observer.nil?
    end

    # Reports the caller, unless a block says that it did not ask for the input.
    def note(input)
      @observer&.note(input) if @observer && observing? && (!block_given? || yield)
    rescue StandardError
      # The original method will object to such arguments in its own way.
    end

    # Notes that the program has a copy of ENV.
    def watch_readers
      return if @watches_readers

      @watches_readers = true
      # Few programs need this file, so it is compiled only now.
      require_relative 'readers'
      Readers.watch(@observer)
    end

    # Reports a draw from the default generator, unless the options name another or the program has seeded it.
    def note_draw(options)
      note(:random) { !seeded? && !(options.is_a?(Hash) && options.fetch(:random, Random) != Random) } if @observer
    end

    # Yields if there has been a restore since it last did for an object.
    def once_after_restore(object)
      return if @seen == (object.instance_variable_get(:@cri_shim_stamp) || Marker::FIRST_STAMP)

      object.instance_variable_set(:@cri_shim_stamp, @seen)
      yield
    end

    # Notes a call of srand. A library that uses a seed and then puts Ruby's own back has not seeded the generator.
    def record_srand(arguments, previous_seed)
      @own_seed = previous_seed unless seeded?
      chosen = !arguments.empty? && arguments.first != @own_seed
      # A pod that only moves observes nothing, and keeps the sequence of any seed.
      chosen &&= !(observing? && Seed.accidental?(arguments.first))
      @seeded_by_pid = chosen ? Process.pid : nil
    end

    private

    # A seed holds for one process: Ruby seeds a forked child anew.
    def seeded?
      @seeded_by_pid == Process.pid
    end
  end
end
