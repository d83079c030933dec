package crishim;

/** Instructions that a patch writes. They run straight through, and use no variable but the method's arguments. */
final class Code {
    static final int NOTHING = 0x00;
    static final int NULL = 0x01;
    static final int TRUE = 0x04;
    /** These three load the first argument of an instance's method. */
    static final int INT_ARGUMENT = 0x1b;
    static final int LONG_ARGUMENT = 0x1f;
    static final int OBJECT_ARGUMENT = 0x2b;
    static final int DUPLICATE = 0x59;
    static final int SWAP = 0x5f;
    static final int RETURN_INT = 0xac;
    static final int RETURN_LONG = 0xad;
    static final int RETURN_DOUBLE = 0xaf;
    static final int RETURN_OBJECT = 0xb0;
    static final int RETURN = 0xb1;

    private static final int THIS = 0x2a;
    private static final int GET_STATIC = 0xb2;
    private static final int GET_FIELD = 0xb4;
    private static final int PUT_FIELD = 0xb5;
    private static final int INVOKE_VIRTUAL = 0xb6;
    private static final int INVOKE_SPECIAL = 0xb7;
    private static final int INVOKE_STATIC = 0xb8;
    /** No patch has more words on its stack. */
    private static final int MAX_STACK = 8;
    private static final String CALLS = "crishim/Calls";

    private final ClassFile owner;
    private final ConstantPool pool;
    private final Bytes instructions;
    private final Bytes tables;
    private final Bytes originalCall = new Bytes();

    /** The tables are what follows the instructions in the attribute. */
    Code(ClassFile owner, ConstantPool pool, Bytes instructions, Bytes tables) {
        this.owner = owner;
        this.pool = pool;
        this.instructions = instructions;
        this.tables = tables;
    }

    void setOriginal(String name, String type, boolean isStatic) {
        originalCall.u1(isStatic ? INVOKE_STATIC : INVOKE_SPECIAL).u2(pool.member(ConstantPool.METHOD, owner.name(), name, type));
    }

    Code op(int opcode) {
        instructions.u1(opcode);
        return this;
    }

    Code self() {
        return op(THIS);
    }

    /** Calls the code that the method had. */
    Code callOriginal() {
        instructions.add(originalCall);
        return this;
    }

    /** Loads the instance of {@link Calls}. */
    Code hook() {
        return refer(INVOKE_STATIC, ConstantPool.METHOD, CALLS, "hook", "()Lcrishim/Calls;");
    }

    /** Calls a method of {@link Calls}. */
    Code call(String name, String type) {
        return refer(INVOKE_VIRTUAL, ConstantPool.METHOD, CALLS, name, type);
    }

    /** Calls a method of this instance that has no arguments. */
    Code callOwn(String name, String type) {
        require(owner.hasMethod(name, type), name);
        return self().refer(INVOKE_VIRTUAL, ConstantPool.METHOD, owner.name(), name, type);
    }

    /** Loads a field that the JDK gave this instance. */
    Code getOwn(String name, String type) {
        require(owner.hasField(name, type), name);
        return self().get(owner.name(), name, type);
    }

    Code getOwnStatic(String name, String type) {
        require(owner.hasField(name, type), name);
        return refer(GET_STATIC, ConstantPool.FIELD, owner.name(), name, type);
    }

    Code get(String className, String name, String type) {
        return refer(GET_FIELD, ConstantPool.FIELD, className, name, type);
    }

    Code put(String className, String name, String type) {
        return refer(PUT_FIELD, ConstantPool.FIELD, className, name, type);
    }

    /** A member that another version of Java lacks must fail the patch, and not later the program. */
    private void require(boolean exists, String name) {
        if (!exists) {
            throw new IllegalArgumentException(owner.name() + " has no member " + name);
        }
    }

    private Code refer(int opcode, int tag, String className, String name, String type) {
        instructions.u1(opcode).u2(pool.member(tag, className, name, type));
        return this;
    }

    /** Returns the attribute Code without its name and length, given the limits that the method had. */
    Bytes toAttribute(int maxStack, int maxLocals) {
        return new Bytes().u2(Math.max(maxStack, MAX_STACK)).u2(maxLocals).u4(instructions.size()).add(instructions).add(tables);
    }
}
