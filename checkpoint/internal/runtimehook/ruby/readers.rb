# frozen_string_literal: true

require_relative 'caller'

module CriShimHook
  # Finds the files that may take HOSTNAME from a copy of ENV that another file has made.
  # Nothing sees a lookup in such a copy. So once there is one, each file counts whose source has the variable's name.
  module Readers
    # These are seen when they run.
    DIRECT_READ = /\bENV(\[|\.fetch[( ])['"]HOSTNAME/.freeze
    HIDDEN_READ = /['":.{<$]HOSTNAME\b/.freeze

    # Looks at the files that are loaded, and at each later one.
    def self.watch(observer)
      [$PROGRAM_NAME, *$LOADED_FEATURES, *Caller.stack.map(&:path)].each { |path| examine(observer, path) }
      TracePoint.new(:script_compiled) do |event|
        next event.disable unless State.current.observing?

        examine(observer, event.instruction_sequence.path) unless event.eval_script
      end.enable
    end

    def self.examine(observer, path)
      return if path.end_with?('.so') || path.start_with?(__dir__)

      source = Caller.source(path)
      return unless source.include?('HOSTNAME') && source.gsub(DIRECT_READ, '').match?(HIDDEN_READ)

      observer.note_file(:hostname, path)
    rescue SystemCallError
      # Ruby has read it, and it has changed since.
    end
  end
end
