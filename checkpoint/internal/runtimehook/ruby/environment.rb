# frozen_string_literal: true

module CriShimHook
  # Puts a clone's own variables into ENV.
  module Environment
    # It has pairs of entries, each ended by a NUL: a variable as it was, and as it is in the clone.
    CHANGES = File.expand_path('../environment', __dir__).freeze

    def self.apply_changes
      read_entries.each_slice(2) do |before, after|
        # The value is nil for a variable that is not set.
        name, old_value = before.split('=', 2)
        next if after.nil? || name.nil? || name.empty?

        _, new_value = after.split('=', 2)
        replace(name, old_value, new_value)
      end
    end

    # It calls the original methods, since the wrappers would call it again.
    def self.replace(name, old_value, new_value)
      current = ENV.__send__(:cri_shim_original_fetch, name, nil)
      # A value that the program has set itself stays.
      ENV.__send__(:cri_shim_original_store, name, new_value) if current&.b == old_value
    end

    def self.read_entries
      File.binread(CHANGES).split("\0", -1)[0...-1]
    rescue SystemCallError
      # Nothing differs, or the file is for another user.
      []
    end
  end
end
