# frozen_string_literal: true

require_relative 'caller'
require_relative 'marker'

module CriShimHook
  # Tells cri-shim who asks for the pod's name, its address or random numbers, until the pod has been captured.
  class Observer
    SECONDS_BETWEEN_LOOKS = 0.1
    # Each draw costs a look at the stack. Past this many, one finding stands for all later callers.
    MAX_DRAWS = 10_000
    UNNAMED = 'unnamed-callers'

    def initialize
      @next_look = 0.0
      @draws = 0
      @verdicts = {}
    end

    def wanted?
      now = Process.clock_gettime(Process::CLOCK_MONOTONIC)
      return true if now < @next_look

      @next_look = now + SECONDS_BETWEEN_LOOKS
      return true if File.exist?("#{Known::DIRECTORY}/observing")

      # The program may have changed its root directory.
      Marker.erase unless File.exist?(Known::DIRECTORY)
      false
    end

    # Reports the first caller that does not merely pass the input on.
    def note(input)
      return if input == :random && !budget?

      return if Caller.stack.any? { |call| judge(input, call) != 'passes' }

      report(input, File.basename($PROGRAM_NAME, '.*'), UNNAMED)
    rescue StandardError
      # Something has gone unreported, so the process must count as having no hook.
      Marker.erase
    end

    # Reports a file for what its source has.
    def note_file(input, path)
      file = Caller.new(path, 'source')
      report(input, file.package, file.name) if file.verdict(input) == 'counts'
    rescue StandardError
      Marker.erase
    end

    private

    def budget?
      @draws += 1
      report(:random, UNNAMED, UNNAMED) if @draws == MAX_DRAWS + 1
      @draws <= MAX_DRAWS
    end

    # Returns the verdict on a call, and reports it if that is due.
    def judge(input, call)
      @verdicts[[input, call.path, call.base_label]] ||= begin
        found = Caller.new(call.path, call.base_label)
        verdict = found.verdict(input)
        report(input, found.package, found.name) unless %w[passes harmless].include?(verdict)
        verdict
      end
    end

    def report(*fields)
      line = "ruby\t#{fields.map { |field| field.to_s.b.gsub(/\s/, '_') }.join("\t")}\n"
      @verdicts[line] ||= File.open("#{Known::DIRECTORY}/observed", File::WRONLY | File::APPEND) do |file|
        file.binmode.syswrite(line) == line.bytesize ? 'reported' : raise(IOError, 'short write')
      end
    end
  end
end
